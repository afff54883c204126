"""Prints prompts for `furcate fit mtp`: code, math and prose, filled in from templates.

    python scripts/mtp_prompts.py > prompts.jsonl
    python scripts/mtp_prompts.py --unseen > unseen.jsonl

With --unseen it prints a few prompts of the same kinds, on subjects that the others never have.
"""

import json
import random
import re
import sys

# Repeats are dropped, and the templates of math rarely give one.
DRAWS = {"code": 6000, "math": 2000, "prose": 5000}
UNSEEN_OF_A_KIND = 6
UNSEEN_SPACING = 10

# Items are separated by semicolons. Every tenth subject is kept for --unseen.
SUBJECTS = {
    "task": """reverse a string; check whether a number is prime; find the largest number in a list;
        merge two sorted lists; count the words in a file; compute a factorial; remove duplicates from a list;
        check for a palindrome; convert Celsius to Fahrenheit; find the second smallest value of an array;
        flatten a nested list; compute Fibonacci numbers; sort a list with bubble sort; do a binary search;
        count the vowels in a sentence; read a CSV file and sum a column; validate an email address;
        find the greatest common divisor; transpose a matrix; group words by their first letter; parse a date;
        generate a random password; check whether brackets are balanced; compute the average of a list;
        find the most frequent character; rotate an array; download a page and save it; multiply two matrices;
        convert a number to binary; capitalise each word of a title; list the files of a folder;
        find the shortest path in a graph; traverse a tree in order; split a list into chunks; retry a failing call;
        compute compound interest; find common elements of two lists; load settings from a JSON file;
        sum the digits of a number; check whether a year is a leap year; implement quicksort; invert a dictionary;
        check whether two words are anagrams; encode text with a Caesar cipher; compute the area of a circle;
        find the longest word in a text; filter the even numbers of a list; measure how long a function takes;
        list all permutations of a string; compute a running total; find the median; insert a row into a database;
        print a multiplication table; find the missing number in a range; solve a quadratic equation;
        replace spaces with underscores; sort people by age; compute the distance between two points;
        count the lines of a log that hold an error; convert seconds to hours and minutes""",
    "thing": """a stack; a bank account; a linked list; a shopping cart; a binary search tree; a library of books;
        a rectangle; a student with grades; a cache with an expiry time; a deck of cards; a counter; a hash table;
        an employee; a to-do list; a graph; a timer; a matrix; a logger; an inventory; a parking lot; a calculator;
        a car; a fraction; a playlist; a heap; a contact book; a thermostat; a vending machine; a vector; a recipe""",
    "concept": """recursion; a decorator; inheritance; an exception; a dictionary; a for loop; a generator; a closure;
        a regular expression; a unit test; a thread; an SQL join; a REST API; a pointer; a list comprehension""",
    "item": """apples; books; marbles; tickets; pencils; cookies; stamps; eggs; chairs; bottles; coins; shirts; cards;
        oranges; boxes; flowers; stickers; cups; bricks; loaves; candles; shells; toys; notebooks; lamps; cakes""",
    "topic": """the water cycle; photosynthesis; black holes; the Roman Empire; inflation; vaccines; volcanoes; sleep;
        the internet; honeybees; democracy; climate change; jazz; the printing press; electric cars; friendship;
        meditation; coral reefs; ancient Egypt; remote work; gravity; the human heart; recycling; chess; rainbows;
        the French Revolution; artificial intelligence; coffee; earthquakes; learning a language; public libraries;
        migration of birds; solar power; saving money; the seasons; bread; evolution; social media; the Olympic Games;
        gardening; electricity; regular exercise; photography; deserts; the immune system; railways; poetry; dinosaurs;
        healthy eating; space travel; time management; maps; whales; the Renaissance; cities; music; job interviews""",
    "scene": """a forest in autumn; a busy market; a night train; an old lighthouse; a mountain village; a rainy street;
        a desert at sunset; a school on the last day of term; a kitchen before a feast; an abandoned castle; a farm;
        a storm at sea; a quiet museum; a city at midnight; a garden in spring; a frozen lake; a small bakery;
        a space station; a river in summer; a crowded station; a beach at dawn; an island; a workshop; a cave""",
    "hero": """a lost dog; a young inventor; an old sailor; a shy robot; two sisters; a baker; a detective; a dragon;
        a teacher; an astronaut; a fox; a painter; a king; a travelling musician; a doctor; a curious girl""",
}
FILLERS = {
    "language": "Python; Python; Python; Python; Python; JavaScript; Java; C++",
    "name": "Anna; Tom; Maria; Sam; Lena; Omar; Kim; Paul; Rosa; Ivan; Mei; Jack; A shop; A farmer; A teacher",
    "share": "half; a third; a quarter; two thirds; three quarters; a tenth; 15%; 20%; 25%; 30%; 40%",
    "period": "day; week; month; year; hour",
    "unit": "metres; cm; feet; km; inches",
    "reader": "a child; a student; a beginner; a friend; someone who has never heard of it",
    "steps": "; Show each step.; Explain your reasoning.; Solve it step by step.; Give the answer and the working.",
    "extra": "; ; Add comments.; Include a docstring.; Show an example.; Handle bad input.; Give only the code.",
}
TEMPLATES = {
    "code": """Write a {language} function to {task}. {extra}; How do I {task} in {language}? {extra};
        Write a {language} class for {thing}. {extra}; Implement {thing} in {language}, with its main methods. {extra};
        I need a short {language} program that can {task}. {extra}; Write {language} code to {task}, and to {task}.;
        Write unit tests in {language} for {thing}.; Explain {concept} in {language} with an example. {extra}""",
    "math": """{name} has {big} {item} and gives away {share} of them. How many are left? {steps};
        {name} buys {small} {item} at ${medium} each and pays with ${big}. What is the change? {steps};
        {name} makes {medium} {item} every {period}. How many is that after {small} of those? {steps};
        A stock of {big} {item} shrinks by {share} each {period}. What remains after {small}? {steps};
        {big} {item} are packed in boxes of {small}. How many boxes are needed? {steps};
        The price of {item} rises from ${medium} by {share}. What is the new price? {steps};
        {name} has {small} times as many {item} as a friend, and together they have {big}. How many has each? {steps};
        A train covers {big} km in {small} hours. What is its average speed? {steps};
        A rectangle is {medium} {unit} long and {small} {unit} wide. Find its area and perimeter. {steps};
        Solve {small}x + {medium} = {big}. {steps}; What is {share} of {big}? {steps};
        Find the mean of {small}, {medium}, {medium} and {big}. {steps};
        ${big} earns {small}% interest a year. What is it worth after {small} years? {steps};
        A bag has {small} red and {medium} blue {item}. What is the chance of drawing a red one? {steps};
        A pump moves {medium} litres a minute. How long does it take to fill {big} litres? {steps}""",
    "prose": """Explain {topic} to {reader}.; Write a paragraph about {topic}.; What should I know about {topic}?;
        Give me {small} facts about {topic}.; What do {topic} and {topic} have in common?; Describe {scene}.;
        Write a short story about {hero} and {scene}.; Write a letter to {reader} about {topic}.;
        Write a poem about {scene}.; Describe {scene} as {hero} would see it.; Why does {topic} matter?""",
}
NUMBERS = {"small": range(2, 10), "medium": range(10, 61), "big": range(80, 1000, 5)}


def items(text: str) -> list[str]:
    return [" ".join(item.split()) for item in text.split(";")]


def subjects(name: str, unseen: bool) -> list[str]:
    chosen = []
    for number, subject in enumerate(items(SUBJECTS[name]), 1):
        is_unseen = number % UNSEEN_SPACING == 0
        if is_unseen == unseen:
            chosen.append(subject)
    return chosen


def has_subject(template: str) -> bool:
    return any("{" + name + "}" in template for name in SUBJECTS)


def random_prompt(kind: str, unseen: bool) -> str:
    def fill(slot: re.Match[str]) -> str:
        name = slot[1]
        if name in NUMBERS:
            return str(random.choice(NUMBERS[name]))
        if name in FILLERS:
            return random.choice(items(FILLERS[name]))
        return random.choice(subjects(name, unseen))

    templates = items(TEMPLATES[kind])
    if unseen:
        templates = [template for template in templates if has_subject(template)]
    return re.sub(r"\{(\w+)\}", fill, random.choice(templates)).strip()


def main() -> None:
    unseen = "--unseen" in sys.argv
    random.seed(0)
    kind_of_prompt = {}
    for kind, draws in DRAWS.items():
        for _ in range(UNSEEN_OF_A_KIND if unseen else draws):
            kind_of_prompt[random_prompt(kind, unseen)] = kind
    for index, (prompt, kind) in enumerate(kind_of_prompt.items()):
        print(json.dumps({"id": f"{kind}{index}", "messages": [{"role": "user", "content": prompt}]}))


if __name__ == "__main__":
    main()
