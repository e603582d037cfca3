"""Times a real model's replies with `lookup` and with no drafts."""

import argparse
import statistics

import mpk

TEXT = """The lighthouse stood on a rock at the mouth of the bay. Every evening the keeper climbed \
its ninety steps, trimmed the wick and wound the clockwork that turned the lens. On clear nights \
the beam reached the fishing boats twelve miles out, and in fog he rang the bell by hand until \
morning. Supplies came once a month, when the sea allowed a boat to land."""
CODE = """def mean(values):
    total = 0
    count = 0
    for value in values:
        total = total + value
        count = count + 1
    if count == 0:
        raise ValueError("no values")
    return total / count"""
PROMPTS = {
    "Repeat a text": f"Repeat this text exactly, word for word:\n\n{TEXT}",
    "Edit code": f"Rename the function to average, and keep the rest:\n\n```python\n{CODE}\n```",
    "Chat": "Explain why the sky is blue, and why sunsets are red.",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--tokens", type=int, default=80, help="the most in each reply")
    parser.add_argument("--runs", type=int, default=9, help="whose median counts")
    args = parser.parse_args()
    plain, drafting = (mpk.LLM(args.model, context=1024, draft=way) for way in ("none", "lookup"))

    def run(llm: mpk.LLM, prompt: str) -> tuple[float, mpk.Reply]:
        rates = []
        for _ in range(args.runs):
            reply = llm.stream(prompt, temperature=0, max_new=args.tokens)
            for _ in reply:
                pass
            rates.append(reply.tokens_per_second or 0)
        return statistics.median(rates), reply

    print("| Prompt | Tokens | Accepted drafts | Plain, tokens/s | `lookup` | Gain | Same text |")
    print("|---|---:|---:|---:|---:|---:|---|")
    for name, prompt in PROMPTS.items():
        (slow, expected), (fast, reply) = run(plain, prompt), run(drafting, prompt)
        print(
            f"| {name} | {len(reply.tokens)} | {reply.accepted_tokens} | {slow:,.0f} | {fast:,.0f} "
            f"| {fast / slow:.2f} | {'Yes' if reply.text == expected.text else 'No'} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
