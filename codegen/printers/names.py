"""Users' names as identifiers and comments. Whatever they hold, they stay text."""

from __future__ import annotations

import re
import textwrap
import unicodedata
from collections import ChainMap
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from codegen.runtime.library import is_helper
from codegen.runtime.unit import EXTRAS

WIDTH = 110

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return
    co_yield compl concept const const_cast consteval constexpr constinit continue decltype default delete
    do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long
    mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct
    switch template this thread_local throw true try typedef typeid typename typeof typeof_unqual union
    unsigned using virtual void volatile while xor xor_eq blockDim blockIdx dim3 gridDim threadIdx warpSize
    errno i386 linux math_errhandling stderr stdin stdout unix L_ctermid L_cuserid L_tmpnam P_tmpdir
"""
_RESERVED = {*_KEYWORDS.split(), *EXTRAS}
# Macros are in capitals, with a few exceptions such as M_PIl and cudaStreamDefault, and types end in _t.
_LOOKS_RESERVED = re.compile(
    r"[A-Z]{2}[A-Z0-9_]*[A-Z0-9]|[A-Z]_[A-Z0-9]{2}\w*[^_]|M_(E|PI|[12]_(SQRT)?PI)([fl]\w*[^_]|[fl]?)"
    r"|\w+_t|cuda[A-Z]\w*[^_]"
)

# A program's name is also a symbol, beside those of the C library and of CUDA's.
_MATH = """
    a?(sin|cos|tan)h? atan2 cbrt ceil copysign drem erf(c|cx|inv|cinv)? exp(2|10|m1)? fabs fdim fdivide
    finite floor fma fmax fmin fmod frexp [lt]?gamma r?hypot ilogb [jy][01n] ldexp l{0,2}(rint|round)
    roundeven log(2|10|1p|b)? modf nan nearbyint next(after|toward|up|down) r?norm([34]d)? normcdf(inv)? pow
    rcbrt remainder remquo r?sqrt scalbl?n? significand (sincos|sin|cos)(pi)? trunc fadd fsub fmul fdiv dadd
    dsub dmul ddiv is(nan|inf|finite|normal) signbit
    c(abs|arg|exp|imag|log|pow|proj|real|sqrt|a?(sin|cos|tan)h?) conj canonicalize llogb u?fromfpx?
    (f|d|f32x?|f64x?)(add|sub|mul|div|fma|sqrt) f(max|min)(mag|imum(_mag)?(_num)?) [gs]etpayload(sig)?
    totalorder(mag)? fpclassify signgam is(greater|less)(equal|greater)? is(un|sub)(ordered|normal)
    is(zero|signaling|canonical|eqsig)
"""
_LIBRARY = """
    main std l{0,2}(abs|div) u?l{0,2}(min|max) (mem|str|stp|wcs)[a-z]+ b(copy|zero|cmp|search) r?index
    ffsl{0,2} (m|c|re|v|aligned_)alloc alloca free abort (at|quick_)?exit ato[a-z]+
    (get|put|set|unset|clear)env system qsort [a-z]?rand(om|48|_r)? p?select [a-z]*(printf|scanf)
    f?(get|put)[csw] (get|put)(char|line) [fp](open|close) f(read|write|flush|seek|tell|eof|error) perror
    remove rename rewind tmp(file|nam) clock(64)? [a-z]*time timezone daylight
    is(alnum|alpha|ascii|blank|cntrl|digit|graph|lower|print|punct|space|upper|xdigit) to(lower|upper|ascii)
    assert signal raise realpath any all ballot saturate atomic[A-Z]\\w* omp_\\w+ make_\\w+\\d
    (u?(char|short|int|long|longlong)|float|double)[1-4] u(int|long|short) half
    \\w+_(unlocked|np) str[a-z]+_[lr] f(d|re|mem)?open(64|cookie)? f(seek|tell)o(64)? f[gs]etpos(64)? fileno
    f(try|un)?lockfile fcloseall clearerr ctermid cuserid explicit_bzero getdelim obstack_v?printf
    open_memstream renameat2? set(v|line)?buf(fer)? te?mp(nam|file)(64|_r)? ungetc va_[a-z]+
    (hto[bl]e\\d+|[bl]e\\d+toh) offsetof assert_perror \\w+_r [a-z][0-9a-z]*_l clock_[a-z]+
    (u?long(long)?|double)4_(16|32)a fd_(mask|set) getdate(_err)? libraryPropertyType
    str(to|from)[a-z]+(32|64|128)x? time(gm|local) tz(set|name) [dejlmns]?(rand|seed|cong)48
    cyl_bessel_i[01]f? CUuuid a64l l64a dysize
    arc4random\\w* canonicalize_file_name q?[efg]cvt get(loadavg|pt|subopt) (grant|unlock)pt (init|set)state
    isctype mb(len|stowcs|towc) wctomb mk[dos]*temps?(64)? nanosleep on_exit posix_[a-z]+ ptsname reallocarray
    rpmatch secure_getenv timer_(create|delete|[gs]ettime|getoverrun) timespec_[a-z]+ u_(char|int|long|short)
"""
_SYMBOLS = re.compile(f"({'|'.join(_MATH.split())})([fl]|f(32|64|128)x?)?(_r)?|{'|'.join(_LIBRARY.split())}")


def identifier(name: str) -> str:
    """Valid in C, C++ and CUDA, and free there. Two names may give one identifier: `Names` parts them."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    word = re.sub(r"[\W_]+", "_", plain).strip("_")[-120:].lstrip("_")
    word = word if word[:1].isalpha() else f"t{word}"
    return f"{word}_" if word in _RESERVED or _LOOKS_RESERVED.fullmatch(word) or is_helper(word) else word


def symbol(name: str) -> str:
    """The identifier of a program's entry."""
    word = identifier(name)
    return f"{word}_" if _SYMBOLS.fullmatch(word) else word


def comment(text: str, indent: str = "", mark: str = "//") -> list[str]:
    """Line comments. None ends in a backslash or its trigraph, which would swallow the next line."""
    plain = "".join(char if " " <= char <= "~" else ascii(char)[1:-1] for char in text).replace("??/", "?? /")
    lines = [plain]
    if len(indent + plain) + len(mark) >= WIDTH:
        room = max(WIDTH - len(indent) - len(mark) - 1, 40)
        lines = textwrap.wrap(
            plain, room, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
        )
    return [f"{indent}{mark} {line.rstrip()}{'.' * line.rstrip().endswith(chr(92))}" for line in lines]


class Names:
    """Distinct identifiers for what is in scope. A name that is taken gets `_2`, `_3`..."""

    def __init__(self) -> None:
        self._of: ChainMap[Hashable, str] = ChainMap()
        self._taken: ChainMap[str, int] = ChainMap()

    def reserve(self, word: str) -> str:
        self._taken[word] = 1
        return word

    def declare(self, key: Hashable, name: str) -> str:
        stem = word = identifier(name)
        while word in self._taken:
            self._taken[stem] += 1
            word = f"{stem.rstrip('_')}_{self._taken[stem]}"
        self._of[key] = self.reserve(word)
        return word

    def alias(self, key: Hashable, word: str) -> None:
        self._of[key] = word

    def __getitem__(self, key: Hashable) -> str:
        return self._of[key]

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer = self._of, self._taken
        self._of, self._taken = self._of.new_child(), self._taken.new_child()
        yield
        self._of, self._taken = outer
