"""The options of load_dataset that choose a split, as argparse takes them. It imports nothing heavy."""

from typing import Any

SPLIT_OPTIONS: dict[str, dict[str, Any]] = {
    "known": {"metavar": "CLASS", "nargs": "+", "help": "the known classes"},
    "known_share": {"metavar": "X", "type": float, "help": "or draw this share of the classes [0.5]"},
    "label_share": {"metavar": "X", "type": float, "help": "of the known classes' images [0.5]"},
    "test_share": {"metavar": "X", "type": float, "help": "of every class, held out to test on [0]"},
    "official_test": {"action": "store_true", "help": "or hold out the benchmark's own test images"},
    "imbalance": {"metavar": "X", "type": float, "help": "thin the classes to a long tail: largest / smallest"},
    "split_seed": {"metavar": "N", "type": int, "help": "seeds these draws [0]"},
    "split": {"metavar": "TABLE", "help": "or read the whole split from a table, as `mgce split` writes it"},
}
