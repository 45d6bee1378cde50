"""Write a lake of made-up rows: python scripts/generate/make_lake.py LAKE --faces 1000000"""

import argparse
from pathlib import Path

from support.made_up_lake import SHIPPED, make_lake

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("location", type=Path, metavar="LAKE")
    parser.add_argument("--faces", type=int, default=1_000_000, help="the least number of rows of `expressions`")
    parser.add_argument("--batch", type=int, default=5000, help="URLs in one commit")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--photos", type=Path, nargs="+", default=SHIPPED, help="those that the pointers lead to")
    make_lake(**vars(parser.parse_args()))
