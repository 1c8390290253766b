"""The live model and its challengers, which all predict the same rows and get the same labels."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_hexdigest

from driftline.models.base.protocol import Learner
from driftline.models.base.reasons import run_with_reasons
from driftline.models.base.registry import learner_from_snapshot
from driftline.models.base.steps import DRIFT_LEVELS, NOTHING_SAVED, STRUCTURE_CHANGES, Signal
from driftline.models.errors import BadInputError
from driftline.models.numeric.arrays import Floats, Floats32, Ints
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Schema, Stored
from driftline.pipeline.core.activity import Updates
from driftline.pipeline.core.choice import INITIAL, LearnerChoice
from driftline.pipeline.core.comparison import Comparison
from driftline.pipeline.core.outcomes import ModelOutputs, OutcomeBatch, stacked
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.status import ChallengerStatus
from driftline.pipeline.core.steps import Schedule, schedule_of
from driftline.pipeline.core.targets import Target, target_of
from driftline.schemas.messages import Event, Reasons

_SCHEMA = Schema("the group of models")
_SIGNALS = DRIFT_LEVELS + STRUCTURE_CHANGES


def new_model_id() -> str:
    return secrets.token_hex(8)


@dataclass
class Model:
    learner: Learner
    model_id: str = field(default_factory=new_model_id)
    comparison: Comparison = field(default_factory=Comparison)  # with the live model


class Answers(NamedTuple):
    """What the models made of some steps. But for `outputs`, it is the live model's, per predict step."""

    classes: Sequence[str]
    probabilities: Floats
    known: Ints
    versions: Ints
    outputs: Mapping[str, ModelOutputs]  # by model name, per row
    signals: Sequence[Signal] = ()
    reasons: Sequence[Reasons | None] | None = None


class Configured(NamedTuple):
    changed: bool
    new_challengers: list[str]


class ModelGroup:
    def __init__(self, learner: Learner) -> None:
        self.models = {INITIAL: Model(learner)}  # by name: the live one, then the most recently demoted
        self.promotions = 0
        self.signals = dict.fromkeys(_SIGNALS, 0)  # those of whichever model was live
        self.size = _size(learner)  # the live model's layers and nodes, as its latest signal gave them

    @property
    def live_name(self) -> str:
        return next(iter(self.models))

    @property
    def live(self) -> Model:
        return self.models[self.live_name]

    @property
    def target(self) -> Target:
        return target_of(self.live.learner)

    @property
    def learners(self) -> dict[str, Learner]:
        return {name: model.learner for name, model in self.models.items()}

    def configure(self, choice: LearnerChoice) -> Configured:
        """Follow the flags. `--learner` and `--set` describe the first model that no `--challenger` names."""
        before = self.learners
        unnamed = [name for name in self.models if name not in choice.challengers][:1]
        wanted = {**choice.challengers, **dict.fromkeys(unnamed, choice)}
        kept = {
            name: replace(
                model, learner=wanted[name].applied_to(model.learner, name if name not in unnamed else None)
            )
            for name, model in self.models.items()
            if name in wanted
        }
        new = {
            name: Model(replace(wanted[name], target=self.target.name).fresh())
            for name in wanted
            if name not in kept
        }
        self.models = kept | new
        is_same = before.keys() == self.models.keys() and all(
            self.learners[name] is before[name] for name in before
        )
        return Configured(not is_same, list(new))

    def replace_learner(self, name: str, learner: Learner) -> None:
        """Put another learner in a model's place, under a new id."""
        if learner.target != self.target.name:
            raise BadInputError(
                f"That model predicts a {learner.target}, and this stream's labels are read as a {self.target.name}."
            )
        self.models[name] = Model(learner)
        if name == self.live_name:
            self._restart_comparisons()

    def run(
        self,
        schedule: Schedule,
        earlier: Mapping[str, ModelOutputs],
        reasons: int = 0,
        explained_class: str | None = None,
    ) -> Answers:
        """Take the steps. `earlier` is what each model said of the first rows, which earlier calls predicted.

        The other rows must be predicted once each, in order.
        """
        first_new = len(schedule.steps.rows) - int(schedule.predicts.sum())
        outputs, answers = {}, None
        for name, model in self.models.items():
            before = earlier.get(name) or ModelOutputs(NOTHING_SAVED, np.zeros((first_new, 0), np.float32))
            own, taken = schedule.steps_of(model.learner)
            own = replace(own, saved=before.saved)
            if reasons and answers is None:
                outcome, explained = run_with_reasons(model.learner, own, reasons, explained_class)
            else:
                outcome, explained = model.learner.run(own), None
            compared: Floats | Floats32 = outcome.probabilities[:, :0]
            if len(self.models) > 1:
                compared = self.target.compared(outcome.probabilities, outcome.known)
            outputs[name] = ModelOutputs(outcome.saved, stacked(before.probabilities, compared))
            if answers is None:
                signals = [replace(signal, step=int(taken[signal.step])) for signal in outcome.signals]
                said = outcome.probabilities, outcome.known, outcome.versions
                answers = Answers(tuple(model.learner.classes), *said, outputs, signals, explained)
        assert answers is not None
        return answers

    def compare(
        self, outputs: Mapping[str, ModelOutputs], updates: Updates, rows: Ints, names: Sequence[str]
    ) -> None:
        """Score the challengers against the live model, on the settled rows that both predicted."""
        if len(self.models) == 1 or not (scored := updates.is_scored).any():
            return
        rows, labels = rows[scored], updates.labels[scored]
        losses = {}
        for name, model in self.models.items():
            said = (
                outputs[name].probabilities[rows] if name in outputs else np.zeros((len(rows), 0), np.float32)
            )
            losses[name] = self.target.losses(said, labels, names, model.learner)
        live = losses.pop(self.live_name)
        for name, own in losses.items():
            both = ~np.isnan(live + own)
            self.models[name].comparison.record(live[both], own[both], self.target.has_bounded_loss)

    def learn(self, outcomes: OutcomeBatch, settings: TaskSettings, partition: int) -> list[Event]:
        """Learn rows that were predicted and joined elsewhere."""
        updates, rows, names = outcomes.updates, np.arange(len(outcomes)), list(outcomes.classes)
        schedule = schedule_of(outcomes.rows, updates.ids, names, updates, rows, rows[:0], 0)
        signals = self.run(schedule, outcomes.outputs).signals
        self.compare(outcomes.outputs, updates, rows, names)
        times = updates.label_times
        events = [self.event(signal, int(times[signal.step]), partition) for signal in signals]
        if len(rows) and settings.promote == "auto" and (winner := self.winner()):
            events.append(self.promote(winner, int(times[-1]), partition))
        return events

    def event(self, signal: Signal, time: int, partition: int) -> Event:
        """Count one of the live model's signals, and give its event."""
        self.signals[signal.kind] += 1
        self.size = signal.layers, signal.nodes
        if signal.kind in DRIFT_LEVELS:
            return self.new_event(signal.kind, signal.version, time, partition)
        return replace(self.new_event("structure", signal.version, time, partition), change=signal.kind)

    def new_event(self, kind: str, version: int, time: int, partition: int) -> Event:
        return Event(kind, None, version, *self.size, partition, time, self.live.model_id)

    def winner(self) -> str | None:
        """The challenger with the largest lead, of those that are surely better than the live model."""
        leads = {
            name: model.comparison.lead
            for name, model in self.models.items()
            if model.comparison.is_surely_better(len(self.models) - 1)
        }
        return max(leads, key=leads.__getitem__, default=None)

    def promote(self, name: str, time: int, partition: int) -> Event:
        """Make a challenger the live model. The live one stays, as a challenger."""
        if name == self.live_name or name not in self.models:
            raise BadInputError(
                f"There is no challenger {name!r}. There are: {', '.join(list(self.models)[1:]) or 'none'}."
            )
        demoted, model = self.live_name, self.models[name]
        detail = f"{name} ({model.learner.name}) replaces {demoted} ({self.live.learner.name})"
        if model.comparison.rows:
            loss, lead = self.target.loss.replace("_", " "), model.comparison.lead
            detail += f", with a lead in {loss} of {lead:.3g} over {model.comparison.rows} rows"
        # Not random, so that a redo gives the same id.
        model.model_id = xxh3_64_hexdigest(f"{self.live.model_id}/{name}".encode())
        self.models = {name: model} | self.models
        self.promotions += 1
        self._restart_comparisons()
        return Event(
            "promotion",
            None,
            model.learner.version,
            *self.size,
            partition,
            time,
            model.model_id,
            detail=detail,
        )

    def challengers(self) -> tuple[ChallengerStatus, ...]:
        return tuple(
            ChallengerStatus(
                name=name,
                learner=model.learner.name,
                model_version=model.learner.version,
                scored=model.comparison.rows,
                loss=model.comparison.mean_loss,
                lead=model.comparison.lead,
                uncertainty=model.comparison.uncertainty(len(self.models) - 1),
            )
            for name, model in list(self.models.items())[1:]
        )

    def state(self) -> Tree:
        models = [
            {
                "name": name,
                "model_id": model.model_id,
                "learner": model.learner.snapshot(),
                "comparison": model.comparison.state(),
            }
            for name, model in self.models.items()
        ]
        counts = {"promotions": self.promotions, "signals": dict(self.signals), "size": list(self.size)}
        return _SCHEMA.write({"models": models, **counts})

    @classmethod
    def from_state(cls, stored: Stored) -> "ModelGroup":
        stored = _SCHEMA.read(stored)
        models = {
            one["name"].text(): Model(
                learner_from_snapshot(one["learner"].value),
                one["model_id"].text(),
                Comparison.from_state(one["comparison"]),
            )
            for one in stored["models"].items(least=1)
        }
        stored["models"].require(
            len({model.learner.target for model in models.values()}) == 1, "must all have the same target"
        )
        group = cls(next(iter(models.values())).learner)
        group.models, group.promotions = models, stored["promotions"].integer()
        group.signals = {kind: stored["signals"][kind].integer() for kind in _SIGNALS}
        if size := stored.get("size"):
            layers, nodes = (number.integer(most=2**31 - 1) for number in size.items(2, 2))
            group.size = layers, nodes
        return group

    def _restart_comparisons(self) -> None:
        self.size = _size(self.live.learner)
        for model in self.models.values():
            model.comparison = Comparison()


def _size(learner: Learner) -> tuple[int, int]:
    structure = learner.structure()
    return structure.layers, structure.nodes
