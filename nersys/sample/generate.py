"""Writes the synthetic sample beside this file. Templates make both its titles and their labels."""

from __future__ import annotations

import random
from pathlib import Path

from nersys.data.spans import Record, Span
from nersys.formats.source import Row
from nersys.formats.writing import write_rows

_COLOURS = "黑色 白色 红色 深蓝色 浅灰色 墨绿色 粉色 银色 香槟金 米白色 藏青色 卡其色 星空灰 天蓝色 紫色 橙色"
_FILLER = "包邮 新款 正品 【现货】 官方旗舰店 限时特价 热卖 2026新品 顺丰速发 【买一送一】".split()  # noqa: SIM905
# For each shelf and type, the words to draw from. A # stands for a number.
_SHELVES = [
    {
        "brand": "华为 小米 联想 OPPO vivo 荣耀 索尼 SONY 罗技 绿联 飞利浦 三星 HUAWEI 漫步者",
        "model": "Mate# X#Pro K# Note# Air# GT# P#Max MX#",
        "feature": "无线 快充 降噪 防摔 超薄 便携 高清 静音 磁吸",
        "product": "手机 手机壳 蓝牙耳机 充电器 数据线 鼠标 键盘 平板电脑 充电宝 音箱 智能手表",
        "size": "#GB #英寸 #W #米 #毫安",
    },
    {
        "brand": "李宁 安踏 优衣库 波司登 森马 海澜之家 Nike Adidas 回力 鸿星尔克 太平鸟",
        "audience": "男士 女士 儿童 学生 情侣 中老年 男童 女童",
        "material": "纯棉 羊毛 真丝 牛皮 亚麻 帆布 羊绒",
        "feature": "加厚 宽松 透气 修身 防风 保暖 速干",
        "product": "卫衣 羽绒服 运动鞋 衬衫 连衣裙 围巾 休闲裤 T恤 外套 双肩包 袜子",
        "size": "#码 XL M码 均码 XXL L码",
    },
    {
        "brand": "海尔 美的 苏泊尔 九阳 格力 小熊 膳魔师 富光 双立人 Midea 乐扣乐扣",
        "material": "不锈钢 陶瓷 玻璃 铸铁 硅胶 实木",
        "feature": "大容量 多功能 节能 不粘 智能 耐高温 迷你",
        "product": "冰箱 电饭煲 保温杯 炒锅 电水壶 空气炸锅 饭盒 豆浆机 菜刀 洗衣机",
        "size": "#L #ml #cm #升 #公斤",
    },
]


def make_title(rng: random.Random) -> Record:
    shelf = {**rng.choice(_SHELVES), "colour": _COLOURS}
    middle = [label for label in ("audience", "material", "feature", "feature") if label in shelf]
    labels = ["", "brand", "model", *rng.sample(middle, len(middle)), "product", *rng.sample(["colour", "size", ""], 3)]
    text, spans = "", []
    for label in labels:
        if (label and label not in shelf) or (label != "product" and rng.random() < (0.25 if label else 0.6)):
            continue
        word = rng.choice(shelf[label].split() if label else _FILLER).replace("#", str(rng.randint(2, 128)))
        if text and (rng.random() < 0.3 or (text[-1] + word[0]).isascii()):
            text += " "
        if label:
            spans.append(Span(len(text), len(text) + len(word), label))
        text += word
    return Record(text, tuple(spans))


def make_titles(count: int, seed: int) -> list[Record]:
    rng = random.Random(seed)
    return [make_title(rng) for _ in range(count)]


if __name__ == "__main__":
    here = Path(__file__).parent
    write_rows((Row(record.text, record.spans) for record in make_titles(600, seed=1)), str(here / "train.jsonl"))
    (here / "unlabeled.txt").write_text("".join(f"{record.text}\n" for record in make_titles(3000, seed=2)), "utf-8")
