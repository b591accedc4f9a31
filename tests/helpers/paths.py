from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
NATIVE = ROOT / "profcore" / "_native"
PROGRAMS = ROOT / "tests" / "programs"
