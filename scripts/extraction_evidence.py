"""Measures `extract` on tickets that are generated around known values. Half of them lack the value that is asked for.

Usage: extraction_evidence.py tuning|more-tuning|held-out FURCATE [MODEL FLAGS...]

The sets share no sentence and no question. The held-out one took no part in any choice.
"""

import json
import random
import subprocess
import sys
from typing import NamedTuple

TICKETS = 200
SURE = 0.8


class Field(NamedTuple):
    question: str
    format: str
    sentences: list[str]
    # Each is as the text has it and, after `=`, as the answer does, if that differs.
    values: list[str]


class Ticket(NamedTuple):
    text: str
    field: Field
    value: str | None


def field(question: str, sentences: str, values: str, value_format: str = "string") -> Field:
    return Field(question, value_format, sentences.split("|"), values.split("|"))


TUNING = [
    field("Which shop was it bought from?", "I got it at {}.|It came from {}.", "Tesco|Argos|Home Depot|Lidl"),
    field("Which currency is named?", "I was charged in {}.|Please refund me in {}.", "euros|dollars|yen|GBP"),
    field("What is the customer's name?", "My name is {}.|Regards, {}", "Ana Costa|Tom Reed|Priya Nair|Li Wei"),
    field("Which city is mentioned?", "I live in {}.|It was sent to {}.", "Leeds|Porto|San Diego|Osaka"),
    field("What is the order number?", "My order is {}.|See order {}.", "A-10442|88231|ZX991B|2024-771"),
    field("What is the email address?", "Write to {}.|Reach me at {}.", "ana@example.com|t.reed@example.org"),
    field("What colour is the item?", "I chose the {} one.|The item is {}.", "red|green|navy blue|white"),
    field("Who delivered it?", "{} delivered it.|The courier was {}.", "DHL|UPS|Royal Mail|FedEx"),
    field("How much did it cost?", "I paid {} for it.|The price was {}.", "49.99|1,250=1250|18|7.50", "number"),
    field(
        "When was it ordered?",
        "I ordered it on {}.|The order was placed on {}.",
        "5 March 2024=2024-03-05|2023-11-30|June 2, 2025=2025-06-02",
        "date",
    ),
]
TUNING_COMPLAINTS = [
    "The lamp arrived in pieces and I want my money back.",
    "My parcel is late again, and nobody answers the phone.",
    "The kettle stopped working after a week.",
    "I was sent the wrong size.",
    "Please delete my account.",
    "The box was open and a cable is missing.",
]
MORE_TUNING = [
    field("In which store did they buy it?", "I bought this from {}.|{} sold it to me.", "Aldi|Best Buy|IKEA|Boots"),
    field("What is the currency?", "The invoice is in {}.|Can I pay in {}?", "pounds|Swiss francs|USD|rupees"),
    field("Who wrote the message?", "This is {} writing.|Thanks, {}", "Omar Haddad|Jane Cole|Marta Lind|Kofi Mensah"),
    field("Which country is it going to?", "Ship it to {}.|I have moved to {}.", "Canada|Spain|New Zealand|Kenya"),
    field("What is the serial number?", "Its serial number is {}.|Serial: {}.", "SN48213|77-AB-19|K2290X|5501932"),
    field("What is the phone number?", "Call me on {}.|My phone is {}.", "555-0142|020 7946 0018|555-0199"),
    field("Which brand is the product?", "It is made by {}.|Mine is a {} model.", "Bosch|Sony|Philips|Dyson"),
    field("How did the customer pay?", "I paid by {}.|Payment was made with {}.", "PayPal|credit card|bank transfer"),
    field("How many were ordered?", "I ordered {} of them.|The order was for {} units.", "3|12|40|two=2", "number"),
    field(
        "On what date did it arrive?",
        "It arrived on {}.|Delivery was on {}.",
        "14 January 2025=2025-01-14|2024-08-21|October 9, 2023=2023-10-09",
        "date",
    ),
]
MORE_TUNING_COMPLAINTS = [
    "The headphones crackle on the left side, so I would like a replacement.",
    "I have been billed twice and I am not happy about it.",
    "The screen has a scratch across the middle.",
    "How do I return a blender that leaks?",
    "The manual is missing and the app will not connect.",
    "Still no reply to my last three messages.",
]
HELD_OUT = [
    field("Which retailer sold it?", "It was purchased at {}.|I ordered from {}.", "Walmart|Currys|Target|Zalando"),
    field("In what currency was it paid?", "The card was debited in {}.|We paid in {}.", "pesos|EUR|kronor|yuan"),
    field("What is the name of the sender?", "I am {}.|Best wishes, {}", "Ivan Petrov|Sara Kim|Luis Mora|Emma Dahl"),
    field("In which town is the customer?", "We are based in {}.|My home is in {}.", "Graz|Cork|Fort Worth|Lyon"),
    field("What is the tracking number?", "The tracking number is {}.|Tracking: {}.", "1Z99AA10|RR-40412|7749201"),
    field("Which size is it?", "It is size {}.|I asked for size {}.", "XL|42|medium|10"),
    field("What material is it made of?", "It is made of {}.|The frame is {}.", "oak|aluminium|leather|glass"),
    field("Which language is mentioned?", "The menus are all in {}.|Please reply in {}.", "German|Korean|Polish"),
    field("How large is the refund?", "I am owed a refund of {}.|Refund me {}.", "$35=35|120|€64.90=64.9", "number"),
    field(
        "When does the warranty end?",
        "The warranty ends on {}.|It is covered until {}.",
        "3 May 2026=2026-05-03|2027-02-15|December 1, 2025=2025-12-01",
        "date",
    ),
]
HELD_OUT_COMPLAINTS = [
    "One leg wobbles badly and a screw fell out.",
    "Your website keeps logging me out.",
    "This is the second faulty item you have sent.",
    "Could somebody tell me where my package is?",
    "The zip broke the first time that I used it.",
    "It smells of smoke, which is not acceptable.",
]
SETS = {
    "tuning": (TUNING, TUNING_COMPLAINTS),
    "more-tuning": (MORE_TUNING, MORE_TUNING_COMPLAINTS),
    "held-out": (HELD_OUT, HELD_OUT_COMPLAINTS),
}


def tickets(set_name: str) -> list[Ticket]:
    """Each has a complaint and three facts. Every other round of the fields, one of those is what is asked for."""
    fields, complaints = SETS[set_name]
    draws = random.Random(set_name)
    made = []
    for index in range(TICKETS):
        asked = fields[index % len(fields)]
        is_present = index // len(fields) % 2 == 0
        told = draws.sample([other for other in fields if other != asked], 3)
        if is_present:
            told[draws.randrange(3)] = asked
        sentences = [draws.choice(complaints)]
        value = None
        # A signature comes last.
        for fact in sorted(told, key=lambda fact: any(sentence.endswith("{}") for sentence in fact.sentences)):
            written, _, as_answer = draws.choice(fact.values).partition("=")
            sentences.append(draws.choice(fact.sentences).format(written))
            if fact == asked:
                value = as_answer or written
        made.append(Ticket(" ".join(sentences), asked, value))
    return made


def is_right(ticket: Ticket, value: object) -> bool:
    if value is None or ticket.value is None:
        return value is ticket.value
    if ticket.field.format == "number":
        return float(str(value)) == float(ticket.value)
    return str(value).lower() == ticket.value.lower()


def main() -> None:
    set_name, furcate, *flags = sys.argv[1:]
    asked = tickets(set_name)
    requests = ""
    for ticket in asked:
        question = {"type": "extract", "instructions": ticket.field.question, "format": ticket.field.format}
        requests += json.dumps({"state": ticket.text, "questions": {"q": question}}) + "\n"
    command = [furcate, "decide", "-", *flags]
    output = subprocess.run(command, input=requests, capture_output=True, text=True, check=True).stdout

    groups: dict[str, list[bool]] = {"absent": [], "present": [], f"at least {SURE}": [], f"under {SURE}": []}
    for ticket, line in zip(asked, output.splitlines(), strict=True):
        answer = json.loads(line)["answers"]["q"]
        hit = is_right(ticket, answer["value"])
        groups["absent" if ticket.value is None else "present"].append(hit)
        groups[f"at least {SURE}" if answer["x_probability"] >= SURE else f"under {SURE}"].append(hit)
        if not hit:
            found = f"{answer['value']!r} ({answer['x_probability']:.2f})"
            print(f"{ticket.field.question} {found}, and not {ticket.value!r}: {ticket.text}")
    for name, hits in groups.items():
        print(f"{name}: {sum(hits)} of {len(hits)} right")


if __name__ == "__main__":
    main()
