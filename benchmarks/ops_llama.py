"""Train a Hugging Face Llama with the default AdamW, with and without `tilewright.enable()`.

    python benchmarks/ops_llama.py
    tilewright check benchmarks/ops_llama.py --models tiny     # no GPU, and so no times

Prints the share of a step's calls that our kernels take, the losses, and the time of a step. The
weights are random. Needs `transformers`.
"""

import argparse
import contextlib
import re
import statistics

import needs
import torch
import transformers
from ops_training import milliseconds

import tilewright

MODELS = {
    # Width, feed-forward width, layers, heads, key-value heads, vocabulary, batch, length.
    "tiny": (64, 128, 2, 4, 2, 256, 2, 16),
    "30M": (512, 1408, 4, 8, 8, 32000, 8, 512),
    "160M": (768, 3072, 12, 12, 12, 32000, 16, 1024),
    "1B": (2048, 8192, 16, 32, 8, 128256, 4, 2048),
}
SWITCHES = {"PyTorch": contextlib.nullcontext, "enable()": tilewright.enable}
LEFT_ASIDE = re.compile(r"mm$|attention")
"""Matrix products and attention. The report itself leaves out views."""


def training_step(name, dtype, autocast):
    width, inner, layers, heads, shared, vocabulary, batch, length = MODELS[name]
    config = transformers.LlamaConfig(
        hidden_size=width,
        intermediate_size=inner,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=shared,
        vocab_size=vocabulary,
        tie_word_embeddings=True,
        use_cache=False,
    )
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    optimizer = torch.optim.AdamW(model.parameters())
    tokens = torch.randint(vocabulary, (batch, length), device="cuda")

    def step():
        with torch.autocast("cuda", torch.bfloat16, enabled=autocast):
            loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def print_share(step):
    with tilewright.enable(report=True) as switch:
        step()
    report = switch.report
    taken = report.taken.total()
    others = sum(
        count for (name, _), count in report.fell_back.items() if not LEFT_ASIDE.search(name)
    )
    print(report)
    total = taken + others
    print(f"without matrix products and attention: {taken} of {total}, {taken / total:.1%}")


def print_times(step, repeats):
    """The two take turns, since the GPU's clock falls as it warms up."""
    times = {label: [] for label in SWITCHES}
    for _ in range(repeats):
        for label, switch in SWITCHES.items():
            with switch():
                times[label].append(milliseconds(step, 3))
    for label, each in times.items():
        median = statistics.median(each)
        print(f"{label:9}{median:8.2f} ms a step, from {min(each):.2f} to {max(each):.2f}")


def compare(name, precision, repeats):
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    runs = []
    for label, switch in SWITCHES.items():
        step = training_step(name, dtype, autocast=precision == "autocast")
        with switch():
            runs.append([step().item() for _ in range(3)])
        print(f"{name} {precision:9}{label:9} losses", *(f"{it:.5f}" for it in runs[-1]))
    if name != "tiny":
        print_times(step, repeats)
    print_share(step)
    torch.testing.assert_close(*runs, rtol=1e-4 if precision == "fp32" else 1e-2, atol=0)


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS)[1:])
    precisions = ["bf16", "autocast", "fp32"]
    parser.add_argument("--precisions", nargs="+", choices=precisions, default=precisions[:2])
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args(words)
    needs.gpu()
    for name in options.models:
        for precision in options.precisions:
            compare(name, precision, options.repeats)


if __name__ == "__main__":
    main()
