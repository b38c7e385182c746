"""Writes a Llama with random weights, for trying opmeter on llama.cpp with no download. Its text is nonsense.

It needs `pip install gguf`. The default sizes give 4 million parameters.
"""

import argparse
import string

import gguf
import numpy as np

HEAD_SIZE = 64


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--blocks", type=int, default=4)
    parser.add_argument("--width", type=int, default=256, help=f"a multiple of {2 * HEAD_SIZE}")
    parser.add_argument("--hidden", type=int, default=768, help="the width of the feed-forward layers")
    parser.add_argument("--vocabulary", type=int, default=1024)
    parser.add_argument("--experts", type=int, default=0, help="of which each token uses two")
    parser.add_argument("--type", default="Q4_0", choices=["F32", "F16", "Q8_0", "Q4_0"])
    return parser.parse_args()


def add_vocabulary(writer: gguf.GGUFWriter, size: int) -> None:
    kinds = {"<unk>": gguf.TokenType.UNKNOWN, "<s>": gguf.TokenType.CONTROL, "</s>": gguf.TokenType.CONTROL}
    kinds |= {f"<0x{byte:02X}>": gguf.TokenType.BYTE for byte in range(256)}
    for number in range(size - len(kinds)):
        word = "".join(string.ascii_lowercase[int(digit)] for digit in str(number))
        kinds[f"\N{LOWER ONE EIGHTH BLOCK}{word}"] = gguf.TokenType.NORMAL
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(kinds))
    writer.add_token_types(list(kinds.values()))
    writer.add_token_scores([0.0] * size)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_chat_template("{% for message in messages %}<|im_start|>{{ message.content }}<|im_end|>{% endfor %}")


def add_weights(writer: gguf.GGUFWriter, sizes: argparse.Namespace) -> None:
    random, element = np.random.default_rng(0), gguf.GGMLQuantizationType[sizes.type]

    def add_matrix(name: str, *shape: int, zero_rows: int = 0) -> None:
        values = random.standard_normal(shape, np.float32) / np.float32(shape[-1] ** 0.5)
        values[:zero_rows] = 0
        writer.add_tensor(f"{name}.weight", gguf.quantize(values, element), raw_dtype=element)

    width, hidden, experts = sizes.width, sizes.hidden, [sizes.experts] if sizes.experts else []
    add_matrix("token_embd", sizes.vocabulary, width)
    for block in (f"blk.{number}" for number in range(sizes.blocks)):
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"{block}.{name}.weight", np.ones(width, np.float32))
        for name, rows in [("attn_q", width), ("attn_k", width // 2), ("attn_v", width // 2), ("attn_output", width)]:
            add_matrix(f"{block}.{name}", rows, width)
        for name, shape in [("ffn_gate", (hidden, width)), ("ffn_up", (hidden, width)), ("ffn_down", (width, hidden))]:
            add_matrix(f"{block}.{name}_exps" if experts else f"{block}.{name}", *experts, *shape)
        if experts:
            writer.add_tensor(f"{block}.ffn_gate_inp.weight", random.standard_normal((*experts, width), np.float32))
    writer.add_tensor("output_norm.weight", np.ones(width, np.float32))
    # It never prefers a special token or a lone byte, so its text goes on, and is valid UTF-8.
    add_matrix("output", sizes.vocabulary, width, zero_rows=259)


def main(sizes: argparse.Namespace) -> None:
    writer = gguf.GGUFWriter(sizes.file, "llama")
    writer.add_name("random")
    writer.add_file_type(gguf.LlamaFileType["ALL_F32" if sizes.type == "F32" else f"MOSTLY_{sizes.type}"])
    writer.add_context_length(4096)
    writer.add_block_count(sizes.blocks)
    writer.add_embedding_length(sizes.width)
    writer.add_feed_forward_length(sizes.hidden)
    writer.add_head_count(sizes.width // HEAD_SIZE)
    writer.add_head_count_kv(sizes.width // HEAD_SIZE // 2)
    writer.add_layer_norm_rms_eps(1e-5)
    if sizes.experts:
        writer.add_expert_count(sizes.experts)
        writer.add_expert_used_count(2)
    add_vocabulary(writer, sizes.vocabulary)
    add_weights(writer, sizes)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(parse_arguments())
