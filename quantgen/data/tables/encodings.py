"""Text in whichever encoding, as UTF-8."""

import codecs
import re

from quantgen.data.issues import Issues
from quantgen.errors import DataError

_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def as_utf8(data: bytes, file: str, encoding: str | None, issues: Issues) -> bytes:
    """The text of a file. An encoding that had to be guessed is reported."""
    encoding = encoding or next((codec for bom, codec in _BOMS.items() if data.startswith(bom)), None)
    head = data[:2000]
    if encoding is None and head.count(0) > len(head) / 4:
        encoding = "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    if encoding is None:
        if len(re.findall(rb"[\x00-\x08\x0e-\x19]", head)) > 2 + len(head) / 50:
            raise DataError(f"{file} is neither text nor a known kind of file. Export it as CSV, Parquet or xlsx.")
        if data.isascii() or _decodes(data, "utf-8"):
            return data
        encoding = _guess_encoding(data)
        issues.add("encoding", "assumed", f"{encoding}; pass encoding= if names look garbled", file=file)
    try:
        return data.decode(encoding).encode()
    except (UnicodeError, LookupError) as error:
        raise DataError(f"{file} is not {encoding} text ({error}). Pass its codec as encoding=.") from error


def _guess_encoding(data: bytes) -> str:
    # Statistical detectors go astray on a few words among many digits, so the two usual cases are told by their bytes:
    # Western accents come one or two at a time inside words, and Chinese characters in pairs of high bytes.
    words = re.findall(rb"[A-Za-z]*[\x80-\xff][\x40-\xff]*", data[: 1 << 18]) or re.findall(rb"[\x80-\xff]+", data)
    sample = b" ".join(dict.fromkeys(words))
    long_runs = re.search(rb"[\x80-\xff]{3}", sample)
    if _decodes(data, "gb2312") and (long_runs or not re.search(rb"[a-z]", sample)):
        return "gb18030"
    if not long_runs and _decodes(data, "cp1252"):
        return "cp1252"
    import charset_normalizer

    candidates = [codec for codec in ("gb18030", "cp932", "big5", "cp1252", "cp1251") if _decodes(data, codec)]
    best = charset_normalizer.from_bytes(sample, cp_isolation=candidates).best() if candidates else None
    return best.encoding if best else next(iter(candidates), "utf-8")


def _decodes(data: bytes, encoding: str) -> bool:
    try:
        data.decode(encoding)
    except UnicodeError:
        return False
    return True
