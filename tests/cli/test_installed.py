"""The README's quick start, from a wheel, in a new environment outside the checkout."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pandas as pd
import pytest
from packaging.requirements import Requirement
from pictures import QUICK, flags
from PIL import Image

import lutnas

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text("utf-8")


def run(*words, **options):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHONPATH", "GIT_"))}
    done = subprocess.run(list(map(str, words)), capture_output=True, env=environment, **options)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def wheel_of(requirement, folder):
    options = ["--no-deps", "--no-build-isolation", "--no-cache-dir", "--wheel-dir", folder]
    run(sys.executable, "-m", "pip", "wheel", *options, requirement)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return wheel_of(ROOT, tmp_path_factory.mktemp("wheel"))


def needed_by(distribution, extras, found):
    for requirement in map(Requirement, distribution.requires or []):
        marker, key = requirement.marker, (requirement.name, *requirement.extras)
        if key not in found and (not marker or any(marker.evaluate({"extra": e}) for e in extras)):
            found[key] = metadata.distribution(requirement.name)
            needed_by(found[key], ["", *requirement.extras], found)
    return found.values()


def environment_with(wheel, folder):
    """It borrows what the wheel declares, so nothing is downloaded and nothing else imports."""
    venv.create(folder, symlinks=True)
    paths = sysconfig.get_paths("venv", {"base": folder, "platbase": folder})
    [ours] = metadata.distributions(path=[str(wheel)])
    for distribution in needed_by(ours, ["", "litert"], {}):
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (link := Path(paths["purelib"], top)).exists():
                link.symlink_to(distribution.locate_file(top))
    run(Path(paths["scripts"], "python"), "-m", "pip", "install", "--no-index", f"{wheel}[litert]")
    return Path(paths["scripts"])


def test_a_git_url_gives_the_same_wheel_and_it_holds_the_whole_package(wheel, tmp_path):
    clone = tmp_path / "clone"
    shutil.copytree(ROOT / "src", clone / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=0"]
    for words in (["init"], ["add", "."], [*author, "commit", "-m", "Everything"]):
        run("git", *words, cwd=clone)
    from_git = wheel_of(f"lutnas[litert] @ git+file://localhost{clone}", tmp_path / "wheel")
    assert from_git.read_bytes() == wheel.read_bytes()
    files = (path for path in (ROOT / "src").rglob("*") if path.is_file() and path.suffix != ".pyc")
    names = {path.relative_to(ROOT / "src").as_posix() for path in files}
    assert names <= set(zipfile.ZipFile(wheel).namelist())


def test_the_quick_start(wheel, photos, tmp_path):
    scripts = environment_with(wheel, tmp_path / "env")
    assert str(tmp_path) in run(scripts / "python", "-c", "import lutnas; print(lutnas.__file__)")
    assert run(scripts / "lutnas", "--version").split() == ["lutnas", lutnas.__version__]
    shutil.copytree(photos / "labelled", "photos")
    shutil.copytree(photos / "test", "test")
    Image.open("test/red one/0.png").save("photo.jpg")

    commands, program, _ = re.findall(r"```(?:sh|python)\n(.*?)```", README, re.DOTALL)
    shorter = flags({key: QUICK[key] for key in ("space", "resolution", "teacher")} | {"steps": 5})
    build, classify = map(shlex.split, commands.replace(" --runtime litert", "").splitlines())
    lite = ["--device", "lite", "--latency", "1ms"]
    shape = ["--space", QUICK["space"], "--resolution", QUICK["resolution"], "--classes", 3]
    run(scripts / "lutnas", "profile", "--device=cpu", "--runtime=litert", "--name=lite", *shape)
    run(scripts / build[0], *build[1:], *shorter, *lite)
    assert "red one" in run(scripts / classify[0], *classify[1:])
    run(scripts / "lutnas", "export", "--csv", "blocks.csv")

    assert run(scripts / "python", "-c", program).strip() == "red one"
    devices = json.loads(Path("best/result.json").read_text())["devices"]
    assert [(d["verified"], d["model"]) for d in devices] == [
        (True, "model.onnx"),
        (True, "model-2.tflite"),
    ]
    assert set(pd.read_csv("blocks.csv").device) == {"cpu", "lite"}
    page = Path("best/report.html").read_text("utf-8")
    assert all(title in page for title in ("Search: best", "side by side", "Run: "))
