import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_a_wheel_built_from_the_sdist_holds_everything_and_runs_the_demo(tmp_path):
    pytest.importorskip("build"), pytest.importorskip("hatchling")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", ROOT], check=True)
    with zipfile.ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        wheel.extractall("site")
    wanted = {
        path.relative_to(ROOT)
        for link in (ROOT / ".dev/egoqa").iterdir()
        for path in (ROOT / link.name, *(ROOT / link.name).rglob("[!.]*"))
        if path.is_file() and path.suffix != ".pyc"
    }
    assert {path.relative_to("site/egoqa") for path in Path("site/egoqa").rglob("*") if path.is_file()} == wanted
    code = "from egoqa import demo; demo.replayed(); print(demo.FOLDER)"
    found = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": "site"}, text=True)
    assert found.strip() == str(tmp_path / "site/egoqa/demo")


def test_the_citation_has_the_packages_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert f"\nversion: {version}\n" in (ROOT / "CITATION.cff").read_text()
