//! What the names in the tables of `bench mtp` mean.

pub(super) const ARMS: [(&str, &str); 13] = [
    (
        "baseline",
        "Plain decoding, one token a pass. Speed-ups are over this.",
    ),
    (
        "adaptive",
        "The default: all drafters, and only as many drafts as pay.",
    ),
    (
        "forced",
        "The first drafter, with its full depth in every pass.",
    ),
    (
        "useless",
        "Adaptive with drafts that are all wrong: the most that speculation can cost.",
    ),
    ("head", "Adaptive with the MTP head alone."),
    ("model", "Adaptive with the draft model alone."),
    ("self", "Adaptive with a quantized copy of the model alone."),
    (
        "lookup",
        "Adaptive with lookup alone, which copies drafts from earlier in the text.",
    ),
    (
        "baseline, no history",
        "The baseline that took turns with the next two.",
    ),
    (
        "adaptive, no history",
        "Adaptive with a head that does not attend to the earlier tokens.",
    ),
    ("forced, no history", "Forced with such a head."),
    (
        "verifier",
        "A pass of the model over known tokens, without drafting.",
    ),
    ("draft step", "One step of the MTP head."),
];

pub(super) const COLUMNS: [(&str, &str); 4] = [
    ("rounds", "The passes that verified drafts."),
    (
        "accepted",
        "The share of the drafted tokens that was right.",
    ),
    ("width", "The tokens of a pass."),
    ("cost", "Its time over that of a pass of one token."),
];
