"""A model's test vectors: titles and their entities, against which a client in another language can check itself."""

from __future__ import annotations

import itertools

import orjson

from nersys.inference.predictor import Predictor

# None comes from the user's data, because a model folder is handed around.
_TITLES = (
    "华为Mate60 Pro手机壳全包防摔透明硅胶保护套 黑色",
    "李宁男士卫衣2024春季新款纯棉宽松连帽运动上衣 灰色 XL",
    "海尔冰箱家用双开门风冷无霜一级能效510升",
    "得力A4打印纸70g整箱5包装办公用品复印纸",
    "小米蓝牙耳机入耳式降噪无线运动跑步适用苹果安卓",
    "蒙牛纯牛奶250ml*24盒整箱儿童早餐奶",
    "HUAWEI ＳＯＮＹ iPhone14ProMax256G 蓝牙音箱",
    "  美的\u3000电饭煲\xa04L\t白色\u200b家用 ",
    "🔥𠮷野家牛肉饭👍🏻速食200g",
    "İpek真丝围巾 ５㎏装™Ⅲ代大米 설화수润燥精华",
    "華為手機殼 藍牙耳機",
    "[SEP][MASK]<script>=1+1",
    "Men's waterproof running shoes, size 42, navy blue",
    "壳",
    " ",
    "",
)


def vectors_file(predictor: Predictor) -> bytes:
    """Titles that are cut and joined bring close calls and overlaps, and the last takes several windows."""
    joined = [first[: len(first) // 2] + second[3:] for first, second in itertools.permutations(_TITLES[:6], 2)]
    whole = "".join(_TITLES)
    texts = [*_TITLES, *joined, whole * (1 + 2 * predictor.description["window"] // len(whole))]
    found = zip(texts, predictor.predict(texts), strict=True)
    return orjson.dumps([{"text": text, "entities": entities} for text, entities in found])
