"""Runner for the documentation's shell examples. Plain `sojourn` commands run in-process, for speed."""

import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

from docs.output import assert_has_result, remove_progress_lines
from serving import start_server

from sojourn.cli import main

# Only these are on an example's PATH, so that a program such as pip fails without side effects.
ALLOWED_PROGRAMS = ("cat", "cp", "curl", "date", "head", "ls", "mkdir", "mv", "rm")

_PLAIN_COMMAND = re.compile(r"(?m)^(sojourn [^|<>&;$`*#\n]*(?:#.*)?)$")
_PRELUDE = f"""
set -aeuo pipefail
# Logs each command's own output, which a pipe or a variable would hide from the test.
run_logged() {{
    local log="$LOG_DIRECTORY/$BASHPID-$RANDOM" status=0
    "$@" > "$log.stdout" 2> "$log.stderr" || status=$?
    cat "$log.stderr" >&2
    cat "$log.stdout"
    return $status
}}
sojourn() {{ run_logged {shlex.quote(sys.executable)} -m sojourn "$@"; }}
curl() {{
    run_logged command curl --silent --show-error --fail-with-body --noproxy '*' \\
        --connect-to "::${{SERVER_ADDRESS:?no server is running}}" --write-out '\\n' "$@"
}}
"""


class Shell(ExitStack):
    """The shell session of one page.

    Variables and the server persist between examples. `curl` connects to that server regardless of the URL.
    """

    def __init__(self, program_directory):
        super().__init__()
        self._program_directory = program_directory
        for program in filter(None, map(shutil.which, ALLOWED_PROGRAMS)):
            (program_directory / Path(program).name).symlink_to(program)
        self._server_stack = self.enter_context(ExitStack())
        self.enter_context(patch.dict(os.environ))

    def run(self, script):
        """Return the script's stdout and stderr, interleaved. Each command must print a result."""
        output = ""
        for index, part in enumerate(_PLAIN_COMMAND.split(script.replace("\\\n", " "))):
            if index % 2:
                output += self._run_sojourn(*shlex.split(part, comments=True)[1:])
            elif part.strip():
                output += self._run_bash(part)
        return output

    def _run_sojourn(self, command, *arguments):
        assert command != "demo" or "--no-serve" in arguments, "`demo` blocks without `--no-serve`."
        if command == "serve":
            self._start_server(list(arguments))
            return ""
        argv, stream = ["sojourn", command, *arguments], io.StringIO()
        with patch.object(sys, "argv", argv), redirect_stdout(stream), redirect_stderr(stream):
            try:
                main()
            except SystemExit as exit_error:
                assert not exit_error.code, f"{shlex.join(argv)}\n{stream.getvalue()}"
        output = remove_progress_lines(stream.getvalue())
        assert_has_result(output, shlex.join(argv))
        return output

    def _start_server(self, arguments):
        self._server_stack.close()
        location = (
            arguments[arguments.index("-w") + 1] if "-w" in arguments else os.environ["SOJOURN_WORKSPACE"]
        )
        server = self._server_stack.enter_context(
            start_server(location, *arguments, "--host", "127.0.0.1", "--port", 0)
        )
        os.environ["SERVER_ADDRESS"] = server.url.split("/")[2]
        os.environ.setdefault("KEY", server.key or "")

    def _run_bash(self, script):
        assert not re.search(r"(?m)^[^#\n]*sojourn (serve|demo)", script), (
            "`serve` and `demo` would block the script."
        )
        environment_path = self._program_directory / "variables"
        save_environment = f"{shutil.which('env')} -0 > {shlex.quote(str(environment_path))}"
        log_directory = Path(tempfile.mkdtemp(dir=self._program_directory))
        full_script = (
            f"PATH={shlex.quote(str(self._program_directory))} "
            f"LOG_DIRECTORY={shlex.quote(str(log_directory))}"
            f"{_PRELUDE}{script}\nunset -f sojourn curl run_logged\n{save_environment}"
        )
        result = subprocess.run(
            ["bash", "-c", full_script],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        assert not result.returncode, f"{script}\n{result.stdout}"
        for path in log_directory.glob("*.stdout"):
            logged_output = (path.with_suffix(".stderr").read_bytes() + path.read_bytes()).decode(
                errors="replace"
            )
            assert_has_result(remove_progress_lines(logged_output), script.strip())
        variables = (entry.split("=", 1) for entry in environment_path.read_text().split("\0")[:-1])
        os.environ.update({name: value for name, value in variables if name != "PATH"})
        return remove_progress_lines(result.stdout)
