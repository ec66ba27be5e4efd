"""Seeded requests of many kinds and lengths, around the size of a small window."""

import functools
import random
import subprocess
from typing import Any

from harness import CI

JAPANESE = [
    "今日は朝から雨が降っていて、駅まで歩くのが大変でした。",
    "この資料の内容を短くまとめてください。",
    "会議は来週の火曜日に延期されることになりました。",
    "猫が窓のそばで気持ちよさそうに眠っています。",
    "新しいサーバーの設定を確認してから連絡します。",
]
KINDS = ["prose", "code", "table", "japanese"]
# About how many characters of each kind make one token of a small model.
CHARACTERS = {"prose": 3.8, "code": 3.2, "table": 6.0, "japanese": 0.55}


@functools.cache
def released(folder: str) -> str:
    """The text of a folder as commit 1aec90a had it, so that a seed always gives the same prompts."""
    lines = ["git", "grep", "-hI", "", "1aec90a", "--", folder]
    return subprocess.run(lines, cwd=CI.parent, capture_output=True, text=True, check=True).stdout


class Prompts:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.prose = " ".join(line for line in released("docs").splitlines() if line[:1].isalpha())
        self.code = released("store/src")

    def text(self, kind: str, tokens: float) -> str:
        length = max(2, int(tokens * CHARACTERS[kind]))
        if kind == "japanese":
            return "".join(self.random.choices(JAPANESE, k=length // 10 + 1))[:length]
        if kind == "table":
            width = self.random.choice([12, 24, 40])
            cells = (
                self.random.choice(["north", "seven", "12", "ok", "-" * width]).ljust(width) for _ in range(length)
            )
            return "".join(f"| {cell} " + "|\n" * (n % 3 == 2) for n, cell in enumerate(cells))[:length]
        source = self.prose if kind == "prose" else self.code
        start = self.random.randrange(len(source) - length)
        return source[start : start + length]

    def tools(self) -> list[Any]:
        def tool(name: str) -> Any:
            parameters = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
            return {
                "type": "function",
                "function": {"name": name, "description": self.text("prose", 8), "parameters": parameters},
            }

        return [
            tool(name) for name in self.random.sample(["read_file", "search", "list_folder"], self.random.randint(1, 2))
        ]

    def request(self, window: int) -> dict[str, Any]:
        """One message or several, with half to twice as many tokens as fit."""
        kind = self.random.choice(KINDS)
        tokens = window * 2 ** self.random.uniform(-1.3, 1.1)
        count = self.random.choice([1, 1, 3, 5, 7])
        roles = ["user", "assistant"] * count
        messages = [
            {"role": roles[n], "content": self.text(kind, tokens / count * self.random.uniform(0.6, 1.4))}
            for n in range(count)
        ]
        system = [{"role": "system", "content": self.text("prose", 15)}] * (self.random.random() < 0.5)
        tools = self.tools() if self.random.random() < 0.2 else []
        return {"messages": system + messages, "tools": tools}
