"""The sdist, and the wheel that is built from it, hold what they need and nothing of a working copy's."""

import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent


def build(folder, target):
    command = [sys.executable, "-m", "hatchling", "build", "--target", target]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    (built,) = (folder / "dist").iterdir()
    return built


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_what_is_published():
    clone = Path("clone")
    shutil.copytree(ROOT / "src", clone / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    (clone / "examples/fastapi").mkdir(parents=True)
    (clone / "examples/fastapi/tenants.json").write_text("keys")

    with tarfile.open(build(clone, "sdist")) as sdist:
        assert [name for name in sdist.getnames() if "tenants" in name] == []
        subprocess.run(["tar", "xf", sdist.name], check=True)
    (unpacked,) = Path().glob("runjournal-*")
    with zipfile.ZipFile(build(unpacked, "wheel")) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert packed == files(clone / "src") - {"runjournal/server/console/vendor/refresh.sh"}
