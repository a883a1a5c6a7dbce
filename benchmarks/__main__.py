"""The simulator, searches and matrix benchmarks. The other modules run on their own."""

from benchmarks import matrix, searches, simulator
from benchmarks.common import main

main(__doc__, (*simulator.PARTS, *searches.PARTS, *matrix.PARTS))
