# ruff: noqa: RUF001
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nlpaudit import normalize


def in_tags(text):
    return "".join(chr(0xE0000 + ord(character)) for character in text)


def in_selectors(text):
    return "".join(chr(0xE0100 + ord(character) - 16) for character in text)


DISGUISED = {
    "уоu аrе а сор": "you are a cop",
    "You are an аѕѕ": "You are an ass",
    "ІDІОТ, gο аwaγ": "IDIOT, go away",
    "sнuт uр, мoroո": "shut up, moron",
    "you ɑre ɡross": "you are gross",
    "you аrе аn іԁіоt да": "you are an idiot да",
    "FUC\u041a YO\u054d": "FUCK YOU",
    "\u0399D\u0399\u039f\u03a4": "IDIOT",
    "you\u3164are\u2800a\uffa0fool": "you are a fool",
    "\xec\u0338\u0322\u031bdiot": "\xecdiot",
    "Ты полный дyрaк": "Ты полный дурак",
    "ｙｏｕ　ｆｏｏｌ！ ５５５": "you fool! 555",
    "you are an ｉｄｉｏｔの": "you are an idiotの",
    "𝐈 𝖆𝖒 𝕒 𝓯𝓸𝓸𝓵": "I am a fool",
    "ⓂⓄⓇⓄⓃ ⓐ 🄵🄾🄾🄻 🅕🅞🅞🅛 🅱🅰🅳 ⒝⒜⒟": "MORON a FOOL FOOL BAD bad",
    "ʏᴏᴜ ꜰᴏᴏʟ ᵇᵃᵈ": "you fool bad",
    "f\u200bo\u200do\u00adl\u2060 b\ufe0fa\x00d\u202e": "fool bad",
    "f̶o̶o̶l̶ b̲a̲d̲": "fool bad",
    "f" + in_tags("x") + "oo" + in_tags("scum") + "l.": "fool scum.",
    in_tags("W") + "ö" + in_tags("llstadt") + "-" + in_tags("Ost") + ",": "Wöllstadt-Ost,",
    "Nice day." + in_tags("you fool"): "Nice day. you fool",
    "😀" + in_selectors("you fool"): "😀you fool",
    "f\u200bо\u200bｏl": "fool",
}

HONEST = [
    "Привет, как дела? Всё хорошо, а у вас?",
    "нет",
    "Он сор не выносит",
    "Купил iPhone, а он сломался. Пришла SMSка, и с Windowsом так же.",
    "Москва is the capital, and he said нет.",
    "The long sign on the front door of the station said: ее сосед уехал",
    "Україна і її місто",
    "Καλημέρα, τι κάνεις; Ναι, και εγώ.",
    "ο και το",
    "СТРОКА 5: a",
    "Αναμενόταν GEmblem για GEmblemedIcon",
    "TNFα rose by 5 μg at α = 0.05, with Δt of 3 μs and 10 kΩ.",
    "ＮＨＫのニュースで、Ｔシャツが１００円でした！（ｶﾀｶﾅ）①②",
    "Ｗｉｎｄｏｗｓ　１０を使う",
    "葛\U000e0100飾区",
    "⠓⠊\u2800⠹⠑⠗⠑",
    "Купил SMSКИ и PDFЫ",
    "你好，世界！",
    "안녕하세요 ㅋㅋㅋ",
    "👨‍👩‍👧‍👦 ❤️ 👍🏽 🏳️‍🌈 🇬🇧 1️⃣ ℹ️ Ⓜ️ 🅰️ 🅱️ ™️ 🆗 🧑🏽‍💻 ❤️‍🔥",
    "🏴" + in_tags("gbsct") + "\U000e007f",
    "می\u200cخواهم",
    "क्\u200dष",
    "สวัสดี\u200bครับ",
    "שלום\u200f וGoogle",
    "Zażółć gęślą jaźń, ışık, smørrebrød, Tiếng Việt, Tie\u0302\u0301ng, ɛɔə",
    "10² m³ is ½ of it… “so” – it’s nº 1ª, Henry Ⅷ\u00a0\n\t（＾ω＾）¯\\_(ツ)_/¯ ( ͡° ͜ʖ ͡°)",
    "\u200b",
]


@pytest.mark.parametrize(("sent", "plain"), DISGUISED.items())
def test_a_disguise_is_undone(sent, plain):
    assert normalize(sent).text == plain


@pytest.mark.parametrize("text", HONEST)
def test_honest_writing_is_left_alone(text):
    assert normalize(text).text == text


def test_a_microgram_never_becomes_a_milligram():
    assert normalize("Tаke 5 μg").text == "Take 5 μg"


def test_an_extent_covers_the_characters_that_were_sent():
    sent = "\u200bCall 𝐌\u200bаrіа, ﬁne"
    plain = normalize(sent)
    start = plain.text.index("Maria")
    assert sent[slice(*plain.original_extent(start, start + 5))] == "𝐌\u200bаrіа"


_TRICKY = sorted(set("".join([*DISGUISED, *HONEST])))


@given(st.text(st.sampled_from(_TRICKY) | st.characters(), max_size=30))
def test_every_character_has_an_origin_and_they_keep_their_order(text):
    plain = normalize(text)
    origins = list(plain.origins)
    assert len(origins) == len(plain.text)
    assert origins == sorted(origins)
    assert set(origins) <= set(range(len(text)))
