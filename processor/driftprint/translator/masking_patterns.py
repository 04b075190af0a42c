"""Built-in masks for the prompt values that vary per run: dates, times, ids and user names."""

# ruff: noqa: RUF001
import re

UPPER = "".join(letter for letter in map(chr, range(0x530)) if letter.isupper())
LOWER = "".join(letter for letter in map(chr, range(0x530)) if letter.islower())
_CAPITALIZED = rf"(?:[a-z]{{2}}-)?[{UPPER}][{UPPER}'’-]{{0,3}}[{LOWER}][\w'’-]{{0,40}}+"
_PARTICLE = rf"(?:[{UPPER}]\.|van|von|de[lnr]?|d[aiu]|dos|l[ae]|bin|al)"
PROPER_NAME = rf"(?:(?:Mrs?|Ms|Dr|Prof)\. )?{_CAPITALIZED}(?: (?:{_PARTICLE} ){{0,2}}{_CAPITALIZED}){{0,5}}"
EMAIL = r"[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+"

# English, German, French, Spanish, Portuguese, Italian, Dutch and Russian. Between a day and a year, any word matches.
_MONTH = r"""(?:
    jan(?:uary?|vier|v|eiro|uari)?|feb(?:ruar[yi]?|rero|braio)?|mar(?:ch|s|zo|ço)?|apr(?:ile?)?|ma[yi]o?
    |jun(?:e|io?|ho)?|jul(?:y|io?|ho)?|aug(?:ust(?:us)?)?|sep(?:t(?:emb(?:er|re)|iembre)?)?|o[ck]t(?:ob(?:er|re)|ubre)?
    |nov(?:emb(?:er|re|ro)|iembre)?|de[cz](?:emb(?:er|ro))?|mär[z]?|févr(?:ier)?|avr(?:il)?|juin|juil(?:let)?|août
    |déc(?:embre)?|enero|abril|agosto|dici?embre|fevereiro|setembro|outubro|gennaio|maggio|giugno|luglio|settembre
    |ottobre|maart|mei|(?:январ|феврал|апрел|июн|июл|сентябр|октябр|ноябр|декабр)[ья]|марта?|ма[йя]|августа?
)\b"""
_WEEKDAY = r"""(?:
    (?:(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?|(?:mon|diens|donners|frei|sams|sonn)tag|mittwoch
    |(?:lun|mar|mercre|jeu|vendre|same)di|dimanche|lunes|martes|miércoles|jueves|viernes|sábado|domingo
    |(?:segunda|terça|quarta|quinta|sexta)-feira|(?:lune|marte|mercole|giove|vener)dì|sabato|domenica
    |(?:maan|dins|woens|donder|vrij|zater|zon)dag|понедельник|вторник|среда|четверг|пятница|суббота|воскресенье
    |(?:m[åa]n|tir?s|ons|tors|fre|l[öø]r|s[öø]n)dag|poniedziałek|wtorek|środa|czwartek|piątek|sobota|niedziela
    |pazar(?:tesi)?|salı|çarşamba|perşembe|cuma(?:rtesi)?)\b
    |(?:星期|周)[一二三四五六日天]|[月火水木金土日]曜日|[월화수목금토일]요일|[(（][月火水木金土日][)）]
)"""
_DAY = r"\d\d?(?:st|nd|rd|th|er|[.º])?"
_YEAR = r"(?:19|20)\d\d"
_SEP = r"(?:[-/]|\.\ ?)"
_DATE = rf"""(?:
    {_YEAR}{_SEP}\d\d?{_SEP}\d\d? | \d\d?{_SEP}\d\d?{_SEP}{_YEAR} | \d\d?/\d\d?/\d\d | \d\d\.\d\d\.\d\d
    | {_YEAR}[01]\d[0-3]\d(?:T\d{{4,6}}Z?)? | {_YEAR}-(?:W\d\d|[01]\d) | Q[1-4]\ {_YEAR}
    | (?:{_YEAR}\ ?[年년]\ ?)?\d\d?\ ?[月월]\ ?\d\d?\ ?[日일号]
    | \d\d?\ tháng\ \d\d?\ năm\ {_YEAR} | week\ \d\d?(?:\ of|,)\ {_YEAR} | date(?:time)?\({_YEAR}(?:,\ \d+){{2,6}}
    | {_DAY}\ (?!and\ )[^\W\d_]{{3,12}}\ 20[2-4]\d
    | {_DAY}[ -](?:of\ |de\ )?(?!(?-i:may)\ [a-z]){_MONTH}(?:\.?,?[ -](?:de\ )?{_YEAR}|-\d\d)?
    | (?!(?-i:may)){_MONTH}\.?\ (?:{_YEAR}|(?:the\ )?\d\d?(?:st|nd|rd|th)?(?:,?\ {_YEAR})?)
)"""
_AM_PM = r"\ ?[ap](?:m\b|\.m\.)"
_ZONE = r"(?:\ ?\(?(?-i:Z|UTC|GMT|[A-Z]{1,3}[SD]?T)\b\)?|\ ?[+-]\d\d:?\d\d|\ \([\w ]+\ Time\)){0,3}"
_TIME = rf"""(?:
    (?:\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:{_AM_PM})? | \d\d?(?:\.\d\d)?{_AM_PM} | \d\d?h\d\d | \d\d?\ o'clock){_ZONE}
    | (?:[上下]午|午[前後])?\d\d?[时時点시]\ ?\d\d?[分분](?:\ ?\d\d?[秒초])?
)"""
_INFIX = r"(?:[.,，]?\ ?(?:at\ |on\ |the\ |den\ |um\ |à\ |-\ )?|T)"
_TIMESTAMP = re.compile(
    rf"""(?<![a-z\d])(?:{_WEEKDAY}{_INFIX})?
    (?:{_DATE}(?:{_INFIX}{_WEEKDAY}|\ ?\({_WEEKDAY}\))?(?:{_INFIX}{_TIME}(?:\ {_YEAR})?)?
    | {_TIME}(?:{_INFIX}{_WEEKDAY})?(?:{_INFIX}{_DATE})?)(?!\d)""",
    re.VERBOSE | re.IGNORECASE,
)
# A weekday without this context may be part of a static rule, such as opening hours.
_TODAY = re.compile(
    rf"""((?:today(?:\ is|:)|it(?:\ is|'s)(?:\ currently|\ now)?|heute\ ist|hoy\ es
    |(?:day|week|month|tomorrow)(?:\ is|\ was|"?\ ?[:=>]\ ?"?)|nous\ sommes|今天是|今日は)\ ?(?:a\ )?)
    (?:{_WEEKDAY}|{_MONTH})(?:\ (?:morning|afternoon|evening|night))?""",
    re.VERBOSE | re.IGNORECASE,
)
_ID = re.compile(
    r"""(?<![\w-])(?:
    (?:[a-z]+[_-])?[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}
    | (?:1[5-9]\d{8}|(?!\d+0{6})\d{11,})(?:\.\d+)? | \d{1,3}(?:\.\d{1,3}){3}
    | (?!\d{8}T\d)(?=[a-z_-]{0,40}\d)(?:[a-z]+[_-])?(?:[\da-f]{12,} | (?=\d*[a-z]+\d)[a-z\d]{8,})
    | (?!iso-|iec-)[a-z]+[_-](?:\d{5,}|\d{4}(?=-\d{3}))(?:-\d+)*
    )(?![\w-])""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_LABELED_ID = re.compile(
    r"""((?:(?:\b|_)(?:id|uuid)|(?-i:[a-z]I[dD])|\b(?:ticket|order|case|account)\ (?:number|no\.))
    (?:"?\ ?[:=]\ ?"?|\ is\ |\ )\#?|\b(?:ticket|order|case|session|request)(?:\ \#|:\ \#?))(?=[\w-]{0,40}\d)[\w-]+""",
    re.VERBOSE | re.IGNORECASE,
)
_PERSON = r"(?:user|customer|client|caller|patient|student|employee|member|guest)"
_USER = re.compile(
    rf"""((?i:\b{_PERSON}(?:['’]s)?[ _]?(?:(?:first|full|display)[ _])?(?:name|e-?mail)(?:"?\ ?[:=]\ ?"?|\ is\ )
    |\b(?:current|logged-in|signed-in)\ {_PERSON}(?::|\ is)\ |\b{_PERSON}\ (?:is\ )?(?:named|called)[ ]
    |\byou(?:\ are|['’]re)\ (?:now\ |currently\ )?(?:talking|speaking|chatting)\ (?:to|with)\ ))
    (?:{EMAIL}|(?-x:{PROPER_NAME}))""",
    re.VERBOSE,
)
_DIGIT = re.compile(r"\d")
_ID_PREFILTER = re.compile(r"id|ticket|order|case|account|session|request")
_USER_PREFILTER = re.compile(rf"{_PERSON}|ing (?:to|with) ")
_TODAY_PREFILTER = re.compile(
    r"""day(?: is| was|"? ?[:=>])|it(?: is|'s) (?:currently |now )?(?:a )?\w{3,6}day"""
    r"|week|month|tomorrow|heute|hoy|nous|今"
)


def mask_variable_values(line: str) -> str:
    """Replace variable values in `line` with `<time>`, `<id>` or `<user>`. Whitespace must already be collapsed."""
    # The patterns are slow, and cheap prefilters reject most lines.
    lowercase = line.lower()
    if _DIGIT.search(line):
        line = _TIMESTAMP.sub("<time>", _ID.sub("<id>", line))
        if _ID_PREFILTER.search(lowercase):
            line = _LABELED_ID.sub(r"\1<id>", line)
    if _TODAY_PREFILTER.search(lowercase):
        line = _TODAY.sub(r"\1<time>", line)
    if _USER_PREFILTER.search(lowercase):
        line = _USER.sub(r"\1<user>", line)
    return line
