"""Records what transformers renders where Jinja2 and minijinja differ, in tests/fixtures/templates.json."""

import tiny_checkpoints as tiny
from transformers.utils.chat_template_utils import render_jinja_template

MESSAGES = [
    {"role": "user", "content": "<<think>a<|im_end|><"},
    {"role": "user", "content": "\x1c <think> \u00a0\n"},
    {"role": "assistant", "content": "<think>a</think>\nb"},
]
TOOL: tiny.Json = {
    "name": "it's",
    "numbers": [3e-05, 1.0, 1e16, 1e15, 0.0001, -2.5e-100, 7, 12345678901234567890],
    "others": [None, True, {}, [], 'say "it\'s"', "\u00e9\u0301\n\\\x00\u00a0\u200b\U0001f980", "<|im_end|>"],
}
SOURCES = [
    "{{ none is iterable }} {{ missing is iterable }} {{ 'a' is iterable }} {{ 1 is iterable }}",
    "{{ 'a' is sequence }} {{ tools[0] is sequence }} {{ none is sequence }} {{ tools is sequence }}",
    "{{ tools[0] }} {{ tools[0] | string }} {{ tools[0].numbers[0] }} {{ missing }}{{ missing | string }}",
    "{{ tools[0] | tojson }} {{ tools[0] | tojson(indent=2) }}",
    "{{ tools[0] | tojson(separators=[',', ':'], sort_keys=true) }}",
    "{% set text = messages[0].content %}{{ text.strip('<') }}|{{ text.rstrip('<>') }}|{{ text | trim('<') }}",
    "{% set text = messages[1].content %}{{ text.strip() }}|{{ text.lstrip() }}|{{ text | trim }}",
    "{% set text = messages[1].content | trim %}{{ text.startswith('<think>') }} {{ text | length }}",
    "{{ messages[2].content.split('</think>')[-1] }}",
    "{{ '/a' in missing }} {{ strftime_now('%%') }}",
    "{{ 'xax' | trim(chars='x') }} {{ '' | default(default_value='a', boolean=true) }} {{ missing | d('b') }}",
    "{{ messages | join(d='/', attribute='role') }} {{ [1, none] | join }} {{ 2.57 | round(precision=1) }}",
    "{{ 'aaa' | replace(old='a', new='b', count=2) }} {{ 'a,b,c'.split(sep=',', maxsplit=1) }} {{ 'a b'.split() }}",
]


def main() -> None:
    cases = []
    for source in SOURCES:
        texts = render_jinja_template([MESSAGES], tools=[TOOL], chat_template=source)[0]
        cases.append({"source": source, "text": texts[0]})
    tiny.write_json(tiny.FIXTURES / "templates.json", {"messages": MESSAGES, "tools": [TOOL], "cases": cases})


if __name__ == "__main__":
    main()
