import os
import subprocess
import sys

KERNELS = {
    "constants": "FACTOR = 2",
    "inner": "from constants import FACTOR\n@kernel\ndef scaled(x): return FACTOR * x",
    "middle": "from inner import scaled\n@kernel\ndef twice(x): return 2 * scaled(x)",
    "outer": "from middle import twice\n@kernel\ndef result(x): return twice(x) + 1",
}


def run(program, folder, **variables):
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", **variables}
    return subprocess.check_output(
        [sys.executable, "-c", program], cwd=folder, env=environment, text=True
    ).split()


def test_the_cache_notices_a_constant_three_imports_away(tmp_path):
    for name, code in KERNELS.items():
        (tmp_path / f"{name}.py").write_text(f"from driftline.models.numeric.jit import kernel\n{code}")
    program = "from outer import result; print(result(1), sum(result.stats.cache_hits.values()))"
    assert run(program, tmp_path)[0] == "5"
    assert run(program, tmp_path) == ["5", "1"]
    (tmp_path / "constants.py").write_text("FACTOR = 3")
    assert run(program, tmp_path)[0] == "7"


def test_the_cache_does_not_depend_on_the_order_of_imports(tmp_path):
    (tmp_path / "plain.py").write_text("def twice(x): return 2 * x")
    for name in "ab":
        (tmp_path / f"{name}.py").write_text(
            "from driftline.models.numeric.jit import inlined, kernel\nfrom plain import twice\n"
            "_twice = inlined(twice)\n@kernel\ndef result(x): return _twice(x)"
        )
    names = "; print(a.result.py_func.__qualname__, b.result.py_func.__qualname__)"
    assert run("import a, b" + names, tmp_path) == run("import b, a" + names, tmp_path)


def test_the_checked_mode_catches_indices_and_vectors_that_overrun(tmp_path):
    (tmp_path / "reading.py").write_text("""if True:
        from driftline.models.numeric.jit import inlined
        from driftline.models.numeric.simd import lane_sum, load, store
        @inlined
        def touch(array, way, place):
            if way == 2:
                store(1.0, array, place)
            return array[place] if way == 0 else lane_sum(load(array, place)) if way == 1 else 0.0
    """)
    program = """if True:
        import numpy as np
        from reading import touch
        for way, place in (0, 19), (0, 20), (1, 4), (1, 5), (1, -1), (2, 4), (2, 5):
            try:
                touch(np.zeros(60, np.float32)[20:40], way, place)
                print("taken")
            except IndexError:
                print("caught")
    """
    assert set(run(program, tmp_path, NUMBA_BOUNDSCHECK="0")) == {"taken"}
    caught = [word == "caught" for word in run(program, tmp_path, NUMBA_BOUNDSCHECK="1")]
    assert caught == [False, True, False, True, True, False, True]


def test_a_cached_kernel_runs_and_raises_without_numbas_compiler(tmp_path):
    (tmp_path / "picking.py").write_text("""if True:
        import numpy as np
        from driftline.models.numeric.jit import kernel
        @kernel
        def largest(count):
            return np.argmax(np.cumsum(np.ones(count)))
    """)
    program = """if True:
        import sys
        from picking import largest
        for count in 3, 0:
            try:
                print(largest(count))
            except ValueError as error:
                print(str(error).split()[-1])
        print("numba.np.arraymath" in sys.modules)
    """
    assert run(program, tmp_path) == ["2", "sequence", "True"]
    assert run(program, tmp_path) == ["2", "sequence", "False"]
