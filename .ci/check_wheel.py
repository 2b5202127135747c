"""Builds the wheel, installs it without extras, and tests it from outside the checkout."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import urllib.request
import venv
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urljoin

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
SOURCE_ROOT = REPOSITORY_ROOT / "src"
UV_PATH = REPOSITORY_ROOT / ".venv-uv/bin/uv"
REQUIRED_FILES = (
    "sojourn/py.typed",
    "sojourn/storage/migrations/env.py",
    "sojourn/storage/migrations/versions/v1_first_schema.py",
    "sojourn/server/static/vendor/maplibre/LICENSE.txt",
    "sojourn/server/static/vendor/swagger-ui/LICENSE",
    "sojourn/server/static/vendor/swagger-ui/NOTICE",
)
# Matches HTML links, JavaScript imports, and the file name of MapLibre's worker.
FILE_REFERENCE_PATTERN = re.compile(
    r"""(?:src=|href=|from ?)"([\w./-]+\.\w+)"|[`"'](?:\./)?([\w-]+-worker\.mjs)[`"']"""
)


def run_pip(*arguments: str | Path) -> None:
    """Run the pip that installed uv, so that the check covers a plain `pip install`."""
    subprocess.run(
        [UV_PATH.with_name("pip"), "--quiet", "--disable-pip-version-check", *arguments], check=True
    )


def build_wheel(directory: Path) -> Path:
    run_pip("wheel", "--no-deps", "--wheel-dir", directory, REPOSITORY_ROOT)
    (wheel,) = directory.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archived_names = set(archive.namelist())
    modules = (path.relative_to(SOURCE_ROOT).as_posix() for path in SOURCE_ROOT.rglob("*.py"))
    missing_names = {*REQUIRED_FILES, *modules} - archived_names
    assert not missing_names, f"The wheel lacks {sorted(missing_names)}"
    return wheel


def install_wheel(wheel: Path, environment: Path) -> None:
    venv.create(environment, symlinks=True)
    constraints_path = environment / "constraints.txt"
    export_arguments = [
        "export",
        "--quiet",
        "--frozen",
        "--no-dev",
        "--no-hashes",
        "--no-emit-project",
        "-o",
        constraints_path,
    ]
    subprocess.run([UV_PATH, *export_arguments], check=True, cwd=REPOSITORY_ROOT)
    run_pip(
        "--python",
        environment / "bin/python",
        "install",
        "--no-compile",
        "--constraint",
        constraints_path,
        wheel,
    )


def copy_kernel_cache(site_packages: Path, cache_directory: Path) -> None:
    """Copy the kernels that the tests compiled to the cache directory of the installed package.

    Numba names each cache directory after a hash of the source directory's path. It still validates each
    kernel against its source, and compiles those that are missing or outdated.
    """

    def get_cache_name(directory: Path) -> str:
        return f"{directory.name}_{hashlib.sha1(bytes(directory)).hexdigest()}"

    source_cache = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    for package in SOURCE_ROOT.rglob("__init__.py"):
        for kernel_directory in (
            Path(source_cache).expanduser().glob(f"sojourn/*/{get_cache_name(package.parent)}")
        ):
            cache_name = get_cache_name(site_packages / package.parent.relative_to(SOURCE_ROOT))
            shutil.copytree(
                kernel_directory, cache_directory / "sojourn" / kernel_directory.parent.name / cache_name
            )


def generate_check_ins() -> str:
    """Generate a CSV of eight users who each cycle through three of six cafes for 100 days."""
    lines = ["user,place,category,lat,lon,time"]
    for step in range(300):
        time = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(hours=8 * step)
        for user in range(8):
            cafe_index = (user + step % 3) % 6
            lines.append(f"{user},cafe-{cafe_index},Cafe,48.8{cafe_index},2.35,{time.isoformat()}")
    return "\n".join(lines)


def run_sojourn(*arguments: str, status: int = 0) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(["sojourn", *arguments], capture_output=True, text=True)
    assert result.returncode == status, f"sojourn {' '.join(arguments)}:\n{result.stderr}"
    return result


def check_commands() -> None:
    Path("checkins.csv").write_text(generate_check_ins())
    run_sojourn("import", "checkins.csv")
    run_sojourn("train", "next")
    run_sojourn("train", "pins")
    assert json.loads(run_sojourn("next", "0", "--json").stdout)[0]["place"] == "cafe-0"
    (error_line,) = run_sojourn("train", "next", "--model", "sstp", status=2).stderr.splitlines()
    assert "neural" in error_line, error_line


@contextmanager
def start_server() -> Iterator[tuple[str, str]]:
    """Start the server and yield its URL and key. The socket is already listening, so requests can queue."""
    with subprocess.Popen(["sojourn", "serve", "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr
        try:
            output = ""
            while not (match := re.search(r"The map: (\S+)#key=(\S+)\n", output)):
                output += (line := server.stderr.readline())
                assert line, f"The server exited:\n{output}"
            yield match[1], match[2]
        except BaseException:
            server.kill()
            print(server.stderr.read(), file=sys.stderr)
            raise
        finally:
            server.terminate()


def fetch_text(url: str, key: str) -> str:
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {key}"})
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(request, timeout=600) as response:
            return str(response.read().decode())
    except OSError as error:
        raise AssertionError(f"{url}: {error}") from None


def check_server(url: str, key: str) -> None:
    for resource, field in (("next-places", "places"), ("pins", "pins")):
        assert json.loads(fetch_text(f"{url}v1/users/0/{resource}", key))[field]
    urls = [url, f"{url}v1/docs", f"{url}v1/openapi.json"]
    for file_url in urls:
        referenced_urls = (
            urljoin(file_url, link_path or worker_path)
            for link_path, worker_path in FILE_REFERENCE_PATTERN.findall(fetch_text(file_url, key))
        )
        urls += set(referenced_urls) - set(urls)
    for suffix in ("user_view.js", "style.css", "-worker.mjs", "swagger-ui-bundle.js"):
        assert any(file_url.endswith(suffix) for file_url in urls), (
            f"No page references a file that ends with {suffix}"
        )


def main() -> None:
    os.environ.pop("PYTHONPATH", None)
    with tempfile.TemporaryDirectory() as temporary_path:
        directory = Path(temporary_path).resolve()
        environment, cache_directory = directory / "environment", directory / "cache"
        install_wheel(build_wheel(directory), environment)
        copy_kernel_cache(
            Path(sysconfig.get_path("purelib", "venv", {"base": str(environment)})), cache_directory
        )
        os.chdir(directory)
        os.environ.update(
            PATH=str(environment / "bin"),
            NUMBA_CACHE_DIR=str(cache_directory),
            SOJOURN_WORKSPACE="city",
            OMP_NUM_THREADS="1",
        )
        check_commands()
        with start_server() as (url, key):
            check_server(url, key)
    print("The wheel works without extras.")


if __name__ == "__main__":
    main()
