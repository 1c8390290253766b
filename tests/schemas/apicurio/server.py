"""A real schema registry: Apicurio, built once with Maven into the user's cache, and run on loopback."""

import hashlib
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import urlopen

from filelock import FileLock
from platformdirs import user_cache_path

from tests.support import eventually, free_port, unavailable

HERE = Path(__file__).parent
_JAR = "apicurio-1-runner.jar"


def built():
    """The server's jar. The first call on a machine takes minutes."""
    digest = hashlib.sha256((HERE / "pom.xml").read_bytes()).hexdigest()[:12]
    folder = user_cache_path("driftline", ensure_exists=True) / f"apicurio-{digest}"
    with FileLock(f"{folder}.lock"):
        if not folder.is_dir():
            _build(folder)
    return folder / _JAR


def _build(folder):
    if not shutil.which("mvn"):
        unavailable("Maven is needed once, to build Apicurio")
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        shutil.copy(HERE / "pom.xml", scratch)
        # skipDefault turns off a profile of Apicurio's own pom.
        command = ["mvn", "-B", "-q", "--global-settings", HERE / "settings.xml", "-DskipDefault", "package"]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, errors="replace")
        if done.returncode:
            unavailable(f"Maven could not build Apicurio: {(done.stdout + done.stderr)[:2000]}")
        Path(scratch, "target").rename(folder)  # whole or not at all


@contextmanager
def running_apicurio():
    """Yields the URL of its Confluent API. Schemas are kept in memory."""
    if not shutil.which("java"):
        unavailable("Java is not installed")
    jar, port = built(), free_port()
    url = f"http://127.0.0.1:{port}/apis/ccompat/v6"
    flags = ["-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dquarkus.http.host=127.0.0.1"]
    with tempfile.TemporaryFile("w+") as log:
        command = ["java", *flags, f"-Dquarkus.http.port={port}", "-jar", jar]
        server = subprocess.Popen(command, stdout=log, stderr=log)

        def answers():
            assert server.poll() is None, (log.seek(0), log.read())[1]
            with suppress(OSError), urlopen(f"{url}/subjects", timeout=30):
                return True

        try:
            eventually(answers, seconds=300)
            yield url
        finally:
            server.kill()
            server.wait()


if __name__ == "__main__":
    print(built())
