"""Tiny random models that are no Llamas."""

import runpy

import gguf
import numpy as np
from support import ROOT

WIDTH, BLOCKS, VOCABULARY = 64, 2, 1024


def write(architecture, settings, shapes):
    writer, random = gguf.GGUFWriter(f"{architecture}.gguf", architecture), np.random.default_rng(0)
    runpy.run_path(ROOT / "examples/make_gguf.py")["add_vocabulary"](writer, VOCABULARY)
    common = {"context_length": 4096, "block_count": BLOCKS, "embedding_length": WIDTH, "layer_norm_rms_eps": 1e-5}
    for name, value in (common | settings).items():
        getattr(writer, f"add_{name}")(value)
    for name, shape in {"token_embd.weight": (VOCABULARY, WIDTH), **shapes}.items():
        writer.add_tensor(name, -random.random(shape, np.float32) / shape[-1])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return f"{architecture}.gguf"


def t5():
    shapes = {}
    for stack, attentions in {"enc": ["attn"], "dec": ["attn", "cross_attn"]}.items():
        shapes |= {f"{stack}.output_norm.weight": (WIDTH,), f"{stack}.blk.0.attn_rel_b.weight": (32, 1)}
        matrices = ["ffn_up", "ffn_down", *(f"{part}_{matrix}" for part in attentions for matrix in "qkvo")]
        for block in range(BLOCKS):
            shapes |= {f"{stack}.blk.{block}.{name}.weight": (WIDTH, WIDTH) for name in matrices}
            shapes |= {f"{stack}.blk.{block}.{part}_norm.weight": (WIDTH,) for part in [*attentions, "ffn"]}
    settings = {"feed_forward_length": WIDTH, "head_count": 1, "relative_attn_buckets_count": 32}
    return write("t5", {**settings, "decoder_start_token_id": 0}, shapes)


def mamba():
    inner, state, rank, kernel = 2 * WIDTH, 16, 4, 4
    of_a_block = {
        "attn_norm.weight": (WIDTH,),
        "ssm_in.weight": (2 * inner, WIDTH),
        "ssm_conv1d.weight": (inner, kernel),
        "ssm_conv1d.bias": (inner,),
        "ssm_x.weight": (rank + 2 * state, inner),
        "ssm_dt.weight": (inner, rank),
        "ssm_dt.bias": (inner,),
        "ssm_a": (inner, state),
        "ssm_d": (inner,),
        "ssm_out.weight": (WIDTH, inner),
    }
    shapes = {f"blk.{block}.{name}": shape for block in range(BLOCKS) for name, shape in of_a_block.items()}
    settings = {"ssm_conv_kernel": kernel, "ssm_inner_size": inner, "ssm_state_size": state, "ssm_time_step_rank": rank}
    return write(
        "mamba", {**settings, "feed_forward_length": 0, "head_count": 0}, {**shapes, "output_norm.weight": (WIDTH,)}
    )
