"""The vocabulary of the Facial Action Coding System and of the paper's Table 1."""

ACTION_UNITS = {
    1: "inner brow raiser",
    2: "outer brow raiser",
    4: "brow lowerer",
    5: "upper lid raiser",
    6: "cheek raiser",
    7: "lid tightener",
    9: "nose wrinkler",
    10: "upper lip raiser",
    12: "lip corner puller",
    14: "dimpler",
    15: "lip corner depressor",
    17: "chin raiser",
    18: "lip pucker",
    20: "lip stretcher",
    23: "lip tightener",
    24: "lip pressor",
    25: "lips part",
    26: "jaw drop",
    28: "lip suck",
    43: "eyes closed",
}
AUS = tuple(ACTION_UNITS)  # every lake has columns for these
# FACS's other codes for the face, the head and the eyes. A model may learn these too.
_OTHER_CODES = {
    8: "lips toward each other",
    11: "nasolabial furrow deepener",
    13: "sharp lip puller",
    16: "lower lip depressor",
    19: "tongue show",
    21: "neck tightener",
    22: "lip funneler",
    27: "mouth stretch",
    29: "jaw thrust",
    30: "jaw sideways",
    31: "jaw clencher",
    32: "lip bite",
    33: "blow",
    34: "puff",
    35: "cheek suck",
    36: "tongue bulge",
    37: "lip wipe",
    38: "nostril dilator",
    39: "nostril compressor",
    41: "lid droop",
    42: "slit",
    44: "squint",
    45: "blink",
    46: "wink",
    51: "head turn left",
    52: "head turn right",
    53: "head up",
    54: "head down",
    55: "head tilt left",
    56: "head tilt right",
    57: "head forward",
    58: "head back",
    61: "eyes turn left",
    62: "eyes turn right",
    63: "eyes up",
    64: "eyes down",
    65: "walleye",
    66: "cross-eye",
}
BLINK = 45  # takes time, so video's `au45` comes from the eyelids' movement, and no model learns it
LAST_AU = 99
LEARNABLE_AUS = tuple(au for au in range(1, LAST_AU + 1) if au != BLINK)

# The parts of a face that can be hidden, with the AUs that cannot be coded without each.
PARTS = {
    "brows": (1, 2, 4),
    "eyes": (5, 6, 7, 41, 42, 43, 44, 45, 46, 61, 62, 63, 64, 65, 66),
    "nose": (9, 11, 38, 39),
    "mouth": (8, 10, 12, 13, 14, 15, 16, 18, 19, 20, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37),
    "chin": (17, 21),
}
PAPER_AUS = (1, 2, 4, 5, 6, 9, 12, 15, 17, 20, 25, 26)
INTENSITIES = "ABCDE"

NEUTRAL = "neutral"
BASIC_EMOTIONS = (NEUTRAL, "happy", "sad", "fearful", "angry", "surprised", "disgusted")
EMOTIONS = {
    "happy": (12, 25),
    "sad": (4, 15),
    "fearful": (1, 4, 20, 25),
    "angry": (4, 7, 24),
    "surprised": (1, 2, 25, 26),
    "disgusted": (9, 10, 17),
    "happily sad": (4, 6, 12, 25),
    "happily surprised": (1, 2, 12, 25),
    "happily disgusted": (10, 12, 25),
    "sadly fearful": (1, 4, 15, 25),
    "sadly angry": (4, 7, 15),
    "sadly surprised": (1, 4, 25, 26),
    "sadly disgusted": (4, 10),
    "fearfully angry": (4, 20, 25),
    "fearfully surprised": (1, 2, 5, 20, 25),
    "fearfully disgusted": (1, 4, 10, 20, 25),
    "angrily surprised": (4, 25, 26),
    "disgustedly surprised": (1, 2, 5, 10),
    "happily fearful": (1, 2, 12, 25, 26),
    "angrily disgusted": (4, 10, 17),
    "awed": (1, 2, 5, 25),
    "appalled": (4, 9, 10),
    "hatred": (4, 7, 10),
}


def au_column(au: int) -> str:
    """Return the name of an AU's intensity column, such as `au04`."""
    return f"au{au:02d}"


def au_name(au: int) -> str:
    """Return FACS's name for a code, or "unnamed" for a number that it does not use for an action."""
    return (ACTION_UNITS | _OTHER_CODES).get(au, "unnamed")
