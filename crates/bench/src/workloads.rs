//! The built-in prompts. They were written for this project, to be timed and not to be graded.

use furcate_engine::{Chat, Engine, GenerateRequest, Message};

pub(crate) const PROSE: &str = "Describe a harbour town waking up on a winter morning.";
pub(crate) const OTHER_PROSE: &str = "Explain to a child why the moon seems to change its shape.";
pub(crate) const CODE: &str = "Write a Python class for a queue with a fixed capacity.";
pub(crate) const CHAT: &str = "I have a free weekend and a bicycle. What should I do?";

/// Named prompts, from the hardest for a drafter to one whose answer quotes it.
pub(crate) const SPECULATION: [(&str, &str); 4] = [
    ("prose", PROSE),
    ("math", MATH),
    ("code", CODE),
    ("edit", EDIT),
];
const MATH: &str = "A tank holds 240 litres and loses a fifth of its water each day. \
                    How much is left after three days? Show each step.";
const EDIT: &str = r#"Rename the variable `total` to `balance` in this function. Reply with the code only.

```python
def settle(orders, refunds, fee_rate):
    total = 0
    for order in orders:
        if order.status == "paid":
            total += order.price * order.quantity
    for refund in refunds:
        if refund.approved and not refund.expired:
            total -= refund.amount
    fee = round(total * fee_rate, 2)
    return {"gross": total, "fee": fee, "net": total - fee}
```"#;

/// The starts of sentences, each with three endings.
pub(crate) const ENDINGS: [(&str, [&str; 3]); 8] = [
    (
        "The kettle had boiled, so she",
        [" made tea.", " made snow.", " left town."],
    ),
    (
        "It rained all night, and by morning the road was",
        [" wet.", " dusty.", " asleep."],
    ),
    (
        "He lost his key and",
        [" rang the bell.", " rang the moon.", " sang."],
    ),
    (
        "To cut the bread you need",
        [" a knife.", " a pillow.", " a cloud."],
    ),
    (
        "The last train had gone, so we waited a while and then",
        [" walked.", " melted.", " rusted."],
    ),
    ("Ice is", [" cold.", " loud.", " curious."]),
    (
        "The plant wilted because nobody",
        [" watered it.", " read it.", " paid it."],
    ),
    (
        "After the long climb they reached",
        [" the top.", " the soup.", " Tuesday."],
    ),
];

/// A user's message, or a raw prompt for a model without a chat template. It never ends early.
pub(crate) fn request(engine: &Engine, text: &str, max_tokens: usize) -> GenerateRequest {
    let mut request = if engine.checkpoint().chat_template().is_some() {
        let mut chat = Chat::new([Message::new("user", text)]);
        chat.thinking = Some(false);
        GenerateRequest::chat(chat)
    } else {
        GenerateRequest::prompt(text)
    };
    request.stop.max_tokens = max_tokens;
    request.stop.ignore_end_tokens = true;
    request
}

/// Gives a request without a seed a fixed one. A benchmark compares the outputs of several runs,
/// and each would otherwise draw its own.
pub(crate) fn make_repeatable(request: &mut GenerateRequest) {
    request.sampling.seed.get_or_insert(0);
}

/// A request, and what reports call it.
pub(crate) struct NamedRequest {
    pub name: String,
    pub request: GenerateRequest,
}
