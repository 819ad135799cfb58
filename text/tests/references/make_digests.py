#!/usr/bin/env python3
"""Write digests.json: the SHA-256 of what transformers renders for each template and chat."""

import argparse
import hashlib
import json
from pathlib import Path
from typing import Any

import jinja2
from transformers import AutoTokenizer

HERE = Path(__file__).parent
TOKENIZER = AutoTokenizer.from_pretrained(HERE / "../../../tests/fixtures/llama")


def digest(template: Path, chat: dict[str, Any]) -> str | None:
    """None stands for a chat that the template refuses."""
    # Without the call, a date renders as its format and the digest holds on any day.
    source = template.read_text().replace("strftime_now(", "(")
    try:
        prompt = TOKENIZER.apply_chat_template(
            chat["messages"],
            tools=chat.get("tools"),
            add_generation_prompt=chat.get("add_generation_prompt", True),
            chat_template=source,
            tokenize=False,
            **chat.get("kwargs", {}),
        )
    except jinja2.TemplateError:
        return None
    except TypeError:
        # Python cannot loop over the None that stands for no tools. reprise takes it as an empty list.
        return None if "tools" in chat else digest(template, {**chat, "tools": []})
    return hashlib.sha256(str(prompt).encode()).hexdigest()[:16]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("templates", type=Path, help="a folder of real models' .jinja templates")
    templates = [*sorted(parser.parse_args().templates.glob("*.jinja")), HERE / "dialect.jinja"]
    chats = json.loads((HERE / "chats.json").read_text())
    digests = {path.name: {name: digest(path, chat) for name, chat in chats.items()} for path in templates}
    (HERE / "digests.json").write_text(json.dumps(digests, indent=1) + "\n")


if __name__ == "__main__":
    main()
