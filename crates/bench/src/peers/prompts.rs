//! The prompts of the race of speculation. Nothing may be tuned on them.

use serde_json::{Value, json};

pub(super) const PROMPTS_PER_KIND: usize = 6;

/// Each kind of prompt, by name.
pub(super) const KINDS: [(&str, [&str; PROMPTS_PER_KIND]); 3] = [
    (
        "prose",
        [
            "Why do leaves change colour in autumn? Answer in two paragraphs.",
            "Write the opening of a story about a night watchman who finds a violin.",
            "Draft a polite email asking a landlord to repair a broken heater.",
            "Compare living in a village with living in a large city.",
            "Tell me how the Silk Road changed the places that it passed through.",
            "Give advice to someone who is nervous about speaking in public.",
        ],
    ),
    (
        "math",
        [
            "A cyclist rides 18 km at 12 km/h and then 20 km at 16 km/h. What is her average speed? Show your working.",
            "Solve the system 3x + 2y = 19 and x - y = 3, step by step.",
            "A jacket costs $85 after a discount of 15%. What did it cost before? Explain each step.",
            "Find the derivative of f(x) = x^3 * ln(x), and explain the rule that you use.",
            "Two dice are thrown. What is the probability that their sum is at least 9? Show the reasoning.",
            "Prove that the sum of the first n odd numbers is n squared.",
        ],
    ),
    (
        "code",
        [
            "Write a Python function that merges overlapping intervals.",
            "Write a JavaScript function that debounces another function, with an example of its use.",
            "Write a C program that reads integers from standard input and prints the largest and the smallest.",
            "Write an SQL query for each customer's three latest orders, and explain it.",
            "Implement a trie in Java, with methods to insert a word and to test a prefix.",
            "Write a Bash script that renames every .txt file in a folder to carry today's date.",
        ],
    ),
];

/// Each is about one order, whose ten short fields are asked for.
pub(super) const ORDERS: [&str; PROMPTS_PER_KIND] = [
    "Maria Keller of Graz, Austria, paid 84 euros by card on 3 March 2025 for two blue desk lamps. It is a gift.",
    "On 12 June 2024 Tom Okafor in Leeds, England, ordered one red kettle for 30 pounds, to pay in cash.",
    "Five white mugs go to Yuki Mori, Osaka, Japan. She sent 4,500 yen by transfer on 9 January 2026.",
    "Luis Ortega (Lima, Peru) bought three green towels as a gift on 27 August 2025: 60 soles, by card.",
    "A black backpack for Anna Berg in Bergen, Norway, ordered 1 May 2023, 900 kroner by transfer.",
    "Sam Reed of Austin, USA, took four grey chairs on 15 October 2025, and paid 320 dollars in cash.",
];

pub(super) fn order_schema() -> Value {
    let text = json!({"type": "string"});
    let number = json!({"type": "integer"});
    let properties = json!({
        "customer_name": text,
        "city": text,
        "country": text,
        "product": text,
        "colour": text,
        "quantity": number,
        "total_price": number,
        "currency": text,
        "payment_method": {"enum": ["card", "cash", "transfer"]},
        "is_gift": {"type": "boolean"},
    });
    let names: Vec<_> = properties
        .as_object()
        .expect("it is an object")
        .keys()
        .collect();
    json!({
        "type": "object",
        "properties": properties,
        "required": names,
        "additionalProperties": false,
    })
}
