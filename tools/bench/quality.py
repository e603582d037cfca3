"""Measures how far each --quantize mode, and an FP8 KV cache, move a real model's predictions.

mpk samples a reply to each question, and transformers scores the same tokens with the checkpoint's
own weights in float32. The "bf16" row is mpk without quantising, and so the floor of the method.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

ROOT = Path(__file__).resolve().parents[2]
MODES = ["bf16", "fp8", "fp6", "nvfp4", "int4", "mxfp4", "fp8-cache"]
FLAGS = {"bf16": [], "fp8-cache": ["--kv-cache-dtype", "fp8"]}
QUESTIONS = [
    "Write a short story about a lighthouse keeper.",
    "Write a Python function that merges two sorted lists, and explain it.",
    "Explain why the sky is blue, and why sunsets are red.",
    "Plan a three-day trip to Rome.",
    "Describe how a bill becomes a law in the United States.",
    "Give a recipe for lentil soup, step by step.",
    "Write a cover letter for a job as a librarian.",
    "Compare TCP with UDP, and say when to use each.",
    "Solve 3x + 7 = 25, and then 2x^2 - 8x + 6 = 0. Show your work.",
    "Summarise the causes of the First World War.",
    "Write a SQL query that finds each customer's largest order, and explain it.",
    "How do vaccines train the immune system?",
    "Write a poem of six verses about autumn.",
    "List ten ways to save money, with a reason for each.",
    "Write a dialogue between a teacher and a pupil about fractions.",
    "What should a beginner know before training for a marathon?",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=256, help="in each reply")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    args = parser.parse_args()
    folder = snapshot_download(args.model, allow_patterns=["*.json", "*.safetensors"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    chats = [[{"role": "user", "content": question}] for question in QUESTIONS]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=False)

    def score(mode: str, prompt: list[int]) -> torch.Tensor:
        """The mean divergence and agreement over one reply."""
        with tempfile.TemporaryDirectory() as work, torch.no_grad():
            logits = Path(work) / "logits"
            command = [args.build / "bin/mpk-generate", folder, "--json", "--save-logits", logits]
            command += ["--tokens", ",".join(map(str, prompt)), "--max-new", str(args.tokens)]
            command += ["--temperature", "0.7", "--ignore-eos"]
            command += FLAGS.get(mode, ["--quantize", mode])
            tokens = json.loads(subprocess.check_output(command))["tokens"]
            exact = model(torch.tensor([prompt + tokens[:-1]])).logits[0, -len(tokens) :]
            exact, own = exact.log_softmax(-1), load_file(logits)["logits"].log_softmax(-1)
        divergences = (exact.exp() * (exact - own)).sum(-1)
        return torch.stack([divergences, exact.argmax(-1) == own.argmax(-1)]).mean(1)

    print("| Mode | Mean KL divergence, nats | Top-1 agreement |\n|---|---:|---:|")
    for mode in args.modes:
        divergence, agreement = torch.stack([score(mode, prompt) for prompt in prompts]).mean(0)
        print(f"| {mode} | {divergence:.4f} | {agreement:.1%} |", flush=True)


if __name__ == "__main__":
    main()
