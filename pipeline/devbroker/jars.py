"""Apache Kafka's jars: Maven resolves them by their coordinates, once, into the user's cache."""

import logging
import shutil
import subprocess
import tempfile
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from driftline.models.errors import DriftlineError

log = logging.getLogger(__name__)

# 4.3 and 4.4.0 can leave a transaction open for ever when a partition is briefly leaderless (KAFKA-20734).
KAFKA_VERSION = "4.2.2"
_COPY_GOAL = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
_POM = f"""\
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>driftline</groupId><artifactId>broker</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{KAFKA_VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
"""


class KafkaUnavailableError(DriftlineError):
    """This machine cannot run Apache Kafka on the JVM."""


def kafka_jars() -> Path:
    """The folder that holds the broker's class path."""
    jars = user_cache_path("driftline", ensure_exists=True) / f"kafka-{KAFKA_VERSION}"
    with FileLock(f"{jars}.lock"):
        if not jars.is_dir():
            _resolve(jars)
    return jars


def _resolve(jars: Path) -> None:
    maven = shutil.which("mvn")
    if maven is None:
        raise KafkaUnavailableError(
            "Maven is needed once, to fetch Apache Kafka, and `mvn` is not on PATH. "
            "Install it, such as with `apt install maven` or `brew install maven`."
        )
    log.info("Fetching Apache Kafka %s with Maven into %s; this happens once", KAFKA_VERSION, jars)
    with tempfile.TemporaryDirectory(dir=jars.parent) as scratch:
        Path(scratch, "pom.xml").write_text(_POM)
        command = [maven, "-B", "-q", _COPY_GOAL, "-DincludeScope=runtime", "-DoutputDirectory=jars"]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, errors="replace")
        if done.returncode:
            cause = (done.stdout + done.stderr).strip().partition("\n")[0]
            raise KafkaUnavailableError(
                f"Maven could not fetch Apache Kafka {KAFKA_VERSION}. "
                f"Check the network and Maven's settings.xml. It said: {cause}"
            )
        Path(scratch, "jars").rename(jars)  # whole or not at all
