import shutil
import subprocess
import sys

from tests.support.broker import ROOT


def test_help_imports_nothing_heavy():
    script = "import sys, cobuy.cli.main; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"torch", "faiss", "numba", "polars", "numpy", "faust", "litestar", "pydantic"}


def test_the_wheel_contains_the_page_and_works_outside_the_checkout(tmp_path):
    """Its dependencies are taken from this environment."""
    site = tmp_path / "site"
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), site, "zip")
    assert (site / "cobuy" / "web" / "index.html").is_file()
    assert {path.name for path in site.iterdir() if "-" not in path.name} == {"cobuy", "index", "models", "streams"}

    (tmp_path / "orders.csv").write_text("order_id,time,item_id\n1,2026-02-01,cup\n1,2026-02-01,saucer\n")
    script = "import sys; sys.path[0] = 'site'; from cobuy.cli import main; assert 'site' in main.__file__; main.main()"
    for arguments, expected in ((["import", "orders.csv"], "2 taken"), (["export", "graph"], "saucer")):
        assert expected in subprocess.check_output([sys.executable, "-c", script, *arguments], cwd=tmp_path, text=True)
