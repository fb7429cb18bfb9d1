"""A runtab command that waits, as a real process."""

import subprocess
from contextlib import contextmanager


@contextmanager
def waiting(*argv, **options):
    """Gives the process once it says that it waits. `said` is its standard error until then."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(argv, text=True, **pipes, **options) as process:
        try:
            process.said = ""
            while "runtab: waiting" not in process.said:
                line = process.stderr.readline()
                assert line, process.said
                process.said += line
            yield process
        finally:
            process.terminate()
