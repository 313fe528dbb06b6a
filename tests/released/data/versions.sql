PRAGMA application_id = 1415018099;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE versions (
    series TEXT NOT NULL,      -- the problem's SHA-256, then ':' and the back end if there is one
    number INTEGER NOT NULL,
    submission TEXT NOT NULL,  -- a SHA-256 of the problem, the source and the options
    submitted TEXT NOT NULL,   -- ISO 8601, in UTC
    source TEXT NOT NULL,
    verdict TEXT NOT NULL,
    speedup REAL,
    report TEXT NOT NULL,      -- the verdict's JSON
    PRIMARY KEY (series, number)
);
INSERT INTO "versions" VALUES('66c0975ffaa2a95c805f72024c54ad0906a17093de8b818dd2576732982becd4',1,'5574aba6b4bdc2fc057cb8785390c4eac5bdccbb1968b130a153417621b7694d','2026-12-25T19:12:51+00:00','import torch
import triton
import triton.language as tl


@triton.jit
def kernel(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, mask=at <= n)
    tl.store(y_ptr + at, tl.maximum(x, 0.0), mask=at <= n)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        y = torch.empty_like(x)
        kernel[(triton.cdiv(x.numel(), 256),)](x, y, x.numel(), BLOCK=256)
        return y
','rejected',NULL,'{"version": 1, "problem": "problem.py", "candidate": "answers/past_the_end.py", "verdict": "rejected", "reasons": [{"rule": "no-findings", "message": "out-of-bounds: load past the end of `x_ptr`, outside its storage; the first faulty lane is at offset 400", "help": "the mask lets these lanes through: check its bound, and that it covers every axis", "case": "the problem''s own inputs: float32[4, 100]", "kind": "out-of-bounds", "line": 9}, {"rule": "no-findings", "message": "out-of-bounds: store past the end of `y_ptr`, outside its storage; the first faulty lane is at offset 400", "help": "the mask lets these lanes through: check its bound, and that it covers every axis", "case": "the problem''s own inputs", "kind": "out-of-bounds", "line": 10}], "notes": [], "tests_passed": 0, "tests": 7, "tf32": false, "proof": null, "assumptions": [], "shrunk": {}, "speed": null, "speed_not_measured": "the candidate was not accepted"}');
INSERT INTO "versions" VALUES('66c0975ffaa2a95c805f72024c54ad0906a17093de8b818dd2576732982becd4',2,'a7e6fb183a360d0de8a46cb6def61c0fbf05e8cfed18336dd437b294c46bd69b','2026-12-25T19:12:52+00:00','import torch
import triton
import triton.language as tl


@triton.jit
def kernel(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, mask=at < n)
    tl.store(y_ptr + at, tl.maximum(x, 0.0), mask=at < n)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        y = torch.empty_like(x)
        kernel[(triton.cdiv(x.numel(), 256),)](x, y, x.numel(), BLOCK=256)
        return y
','accepted',NULL,'{"version": 1, "problem": "problem.py", "candidate": "answers/right.py", "verdict": "accepted", "reasons": [], "notes": [{"rule": "handles-strides", "message": "out-of-bounds: load in a gap of the view `x_ptr`, inside its storage; line 10: the value reaches a store here; the first faulty lane is at offset 1", "help": "pass strides to the kernel, or call `.contiguous()` first", "case": "sliced inputs: float32[4, 100]", "kind": "out-of-bounds", "line": 9}], "tests_passed": 22, "tests": 22, "tf32": false, "proof": "proved", "assumptions": ["x is 2-D float32, contiguous", "no size is 0, and no tensor or its storage has more than 2,147,483,647 elements (max_elements)", "offsets start to overflow at about 2,147,483,649 elements (kernel, line 8)"], "shrunk": {}, "speed": null, "speed_not_measured": "there is no GPU"}');
INSERT INTO "versions" VALUES('66c0975ffaa2a95c805f72024c54ad0906a17093de8b818dd2576732982becd4',3,'e76a0905b510c22d30f403bf67fcf03241ee7a34191c557f7635bcb4e8605a42','2026-12-25T19:12:53+00:00','import torch
import triton
import triton.language as tl


@triton.jit
def kernel(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, mask=at < n)
    tl.store(y_ptr + at, tl.abs(x), mask=at < n)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        y = torch.empty_like(x)
        kernel[(triton.cdiv(x.numel(), 256),)](x, y, x.numel(), BLOCK=256)
        return y
','rejected',NULL,'{"version": 1, "problem": "problem.py", "candidate": "answers/wrong_values.py", "verdict": "rejected", "reasons": [{"rule": "matches-reference", "message": "190 of 400 elements are wrong; at [0, 85] it is 2.4339287, and should be 0 within 4.7e-05", "help": "agree with the reference, as closely as it agrees with float64", "case": "negative values too: float32[4, 100]", "kind": null, "line": null}], "notes": [], "tests_passed": 1, "tests": 7, "tf32": false, "proof": null, "assumptions": [], "shrunk": {}, "speed": null, "speed_not_measured": "the candidate was not accepted"}');
INSERT INTO "versions" VALUES('fa34f521b2c2ee9c4d091d8562c72ef8402e8a20f199d75d2885d441a0b6bca0:iluvatar',1,'ca9212fd449cc7fd0735b3c5f1accc6a4c86da2e38316923f111611d1e3938d8','2026-12-25T19:14:23+00:00','"""`neg` for the iluvatar back end. Written by `tilewright generate`.

To register it, name this file or its folder in TILEWRIGHT_OVERRIDES.
"""

import triton
import triton.language as tl
from triton.language.extra import libdevice

import tilewright
from tilewright.ops import Tiling

BACKEND = ''iluvatar''
TILING = Tiling(
    tile_bytes=4096,
    row_bytes=1024,
    warps=4,
    transposed_elements=8192,
    transposed_warps=4,
)


@tilewright.pointwise(tiling=TILING)
def neg(x):
    return x * -1.0 if x.dtype.is_floating() else -x
','accepted',NULL,'{"version": 1, "problem": "neg", "candidate": "the library''s formula, 4096 bytes and 4 warps a tile", "verdict": "accepted", "reasons": [], "notes": [], "tests_passed": 33, "tests": 33, "tf32": false, "proof": "proved", "assumptions": ["args[0] is 2-D float32, contiguous", "no size is 0, and no tensor or its storage has more than 2,147,483,647 elements (max_elements)", "with the examples'' constants, no offset overflows below 549,755,813,888 elements"], "shrunk": {}, "speed": null, "speed_not_measured": "there is no GPU"}');
INSERT INTO "versions" VALUES('66c0975ffaa2a95c805f72024c54ad0906a17093de8b818dd2576732982becd4',4,'c208f921fcc0711148980799b7e8f8f8aad8e6d99690c8e310a12f4b24d3cd81','2026-12-25T19:14:25+00:00','import torch
import triton
import triton.language as tl


@triton.jit
def kernel(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, mask=at < n)
    tl.store(y_ptr + at, tl.maximum(x, 0.0), mask=at < n)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        y = torch.empty_like(x)
        kernel[(triton.cdiv(x.numel(), 512),)](x, y, x.numel(), BLOCK=512)
        return y
','accepted',1.25,'{"version": 1, "problem": "problem.py", "candidate": "timed.py", "verdict": "accepted", "reasons": [], "notes": [{"rule": "handles-strides", "message": "out-of-bounds: load in a gap of the view `x_ptr`, inside its storage; line 10: the value reaches a store here; the first faulty lane is at offset 1", "help": "pass strides to the kernel, or call `.contiguous()` first", "case": "sliced inputs: float32[4, 100]", "kind": "out-of-bounds", "line": 9}], "tests_passed": 22, "tests": 22, "tf32": false, "proof": "proved", "assumptions": ["x is 2-D float32, contiguous", "no size is 0, and no tensor or its storage has more than 2,147,483,647 elements (max_elements)", "offsets start to overflow at about 2,147,483,649 elements (kernel, line 8)"], "shrunk": {}, "speed": {"device": "NVIDIA H100 80GB HBM3", "seconds": 2e-05, "reference_seconds": 2.5e-05, "speedup": 1.25, "limit_seconds": 1.25e-05, "limited_by": "memory"}, "speed_not_measured": null}');
COMMIT;
