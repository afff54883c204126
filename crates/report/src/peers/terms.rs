//! What the names in the tables of `bench peers` mean.

pub(super) const ARMS: [(&str, &str); 18] = [
    ("prompt", "The prefill of 256 tokens."),
    (
        "one stream",
        "32 decode steps of one sequence, without speculation.",
    ),
    ("eight streams", "32 decode steps of a batch of eight."),
    (
        "eight callers",
        "Eight streams as requests, each from its own thread.",
    ),
    ("width 4", "Passes of 4 tokens, as in verifying a draft."),
    (
        "questions",
        "A text of 256 tokens, and 32 questions of 34 about it.",
    ),
    ("prompt of …", "The prefill of that many tokens."),
    ("one stream at …", "32 decode steps after that many tokens."),
    (
        "1 question",
        "One question about a new text of 1,024 tokens, over HTTP.",
    ),
    (
        "8 questions",
        "Eight questions about a new text, in one request.",
    ),
    (
        "8 more",
        "Eight other questions about the same text, which is now cached.",
    ),
    (
        "32 questions",
        "32 questions about a new text, in one request.",
    ),
    ("none", "Plain decoding, without drafts."),
    (
        "mtp…",
        "The model's MTP head drafts, with lookup if that is named.",
    ),
    (
        "model…",
        "A smaller model drafts, with lookup if that is named.",
    ),
    (
        "self…",
        "A quantized copy of the model drafts, with lookup if that is named.",
    ),
    (
        "n-grams",
        "llama.cpp copies drafts from earlier in the text.",
    ),
    ("lookup", "Drafts are copied from earlier in the text."),
];

pub(super) const COLUMNS: [(&str, &str); 3] = [
    (
        "speed-up",
        "The rate over the same engine's plain decoding.",
    ),
    (
        "same text",
        "The samples whose text equals that of the same engine's plain decoding.",
    ),
    (
        "furcate is",
        "furcate's rate over this peer's. Above 1x, furcate is faster.",
    ),
];
