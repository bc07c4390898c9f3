"""Check that a wheel holds every source file, and that its commands work away from the checkout."""

import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

sys.path.insert(0, str(Path.cwd()))
from reference import making

uv, wheel = sys.argv[1], Path(sys.argv[2]).resolve()
sources = {
    f"morn/{path.as_posix()}"
    for part in ("pipeline", "heads", "cli")
    for path in Path(part).rglob("*")
    if path.is_file() and "__pycache__" not in path.parts
}
packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
if packed != sources:
    sys.exit(f"The wheel and the source differ in: {sorted(packed ^ sources)}")

with tempfile.TemporaryDirectory() as temporary:
    home = Path(temporary)
    install = [uv, "pip", "install", "--quiet", "--python", sys.executable, "--no-deps", "--target", home / "site"]
    subprocess.run([*install, wheel], check=True)
    encoder = making.tiny_encoder(home / "encoder")
    making.class_folders(home / "clips", classes=10, clips=2)
    environment = os.environ | {"PYTHONPATH": str(home / "site"), "MORN_CACHE": str(home / "user-cache")}
    imported = "import morn.heads, morn.pipeline, morn.cli; print(morn.heads.__file__)"
    if not subprocess.check_output([sys.executable, "-c", imported], cwd=home, env=environment, text=True).startswith(
        temporary
    ):
        sys.exit("The checkout was imported in place of the wheel.")
    for name, *arguments in (
        ("morn-extract", "--dataset=folder", "--root=clips", f"--encoder={encoder}"),
        ("morn-train", "--features=cache/clips.zarr", "--shot=1", "--episodes=4", "--test-episodes=20"),
        ("morn-pride", "report"),
        ("morn-predict", "--run=runs/clips-morn-plus", "--support=clips", "clips/class0/0.mp4"),
    ):
        command = [sys.executable, home / "site" / "bin" / name, *arguments]
        subprocess.run(command, cwd=home, env=environment, check=True, stdout=subprocess.DEVNULL)
print(f"{wheel.name} is whole, and its commands run.")
