"""Classifies free-text place categories as residential, clearly public, or neither."""

import re
import unicodedata
from functools import lru_cache

# These words also occur in venue categories ("Noodle House", "Casa de Cambio"), so they need a full match.
_HOME_WORDS = (
    "homes? houses? flats? haus heim daheim maison casa hogar lar huis hjem hem koti dom domov ev rumah nhà "
    "дом дім 家 집 منزل المنزل بيت البيت בית घर บ้าน σπίτι"
)
_HOME_QUALIFIERS = (
    r"building my our his her the old new second family parents? friends? \w+'s \w+s' personal private sweet "
    "home mein meine zu mi la ma em minha mia a"
)
_RESIDENTIAL_WORDS = (
    "residen(ce|ces|tial|cia|cial|za) résidence residência apartments? apartamentos? appartements? "
    "appartamento apt condos? condominiums? condominio condomínio dorms? dormitory dormitories housing "
    "duplex townhouses? townhomes? bungalow zuhause wohnung wohnhaus wohnheim wohngebäude domicile domicilio "
    "vivienda abitazione thuis woning bostad mieszkanie квартира общежитие"
)
_RESIDENTIAL_PHRASES = (
    r"\b(private (home|house)|(home|house) private|(fraternity|frat|sorority|boarding) house|"
    r"(nursing|care|retirement|mobile) home|assisted living|trailer park|chez (moi|nous))\b|"
    "自宅|実家|住宅|住居|アパート|マンション|公寓|宿舍|我家|家里|자택|아파트|기숙사"
)
# A business that only deals with housing, such as "Apartment Rental Agency".
_BUSINESS_WORDS = "agency agents? authority contractors? hotel inn services? shop store"
_PUBLIC_WORDS = (
    "airport aquarium arcade arena atm attraction bakery bank bar barber barbershop beach biergarten bistro "
    "bodega bookshop bookstore boutique bowling breakfast brewery bridge burgers? bus cafe café cafeteria "
    "campground campus canteen casino castle cemetery church cinema cineplex clinic club coffee college "
    "concert convenience courthouse deli dentist dessert diner drugstore embassy ferry fitness food fuel "
    "gallery gas gastropub golf grocery gym hairdresser harbor harbour hospital hostel hotel joint kiosk "
    "landmark laundry library lookout lounge mall marina market marketplace memorial metro monument mosque "
    "motel museum nightclub opera park parking pharmacy pier pizza pizzeria playground plaza police pub rail "
    "restaurant salon sandwich school shop shrine spa square stadium station steakhouse store subway "
    "supermarket sushi synagogue temple terminal theater theatre townhall trail tram university venue "
    "viewpoint winery worship zoo"
)


def _join_alternatives(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


_HOME_PATTERN = re.compile(
    rf"({_join_alternatives(_HOME_QUALIFIERS)} )*{_join_alternatives(_HOME_WORDS)}( (\d+|address))?"
)
_RESIDENTIAL_PATTERN = re.compile(rf"\b{_join_alternatives(_RESIDENTIAL_WORDS)}\b|{_RESIDENTIAL_PHRASES}")
_BUSINESS_PATTERN = re.compile(rf"\b{_join_alternatives(_BUSINESS_WORDS)}\b")
_PUBLIC_PATTERN = re.compile(rf"\b{_join_alternatives(_PUBLIC_WORDS)}s?\b")


def _normalize_words(text: str) -> str:
    """Return the words of `text`, case-folded and separated by single spaces."""
    folded_text = (
        unicodedata.normalize("NFKC", text).casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    )
    # The character range covers Thai vowel marks.
    return " ".join(re.findall(r"(?:[^\W_]|['\u0e31-\u0e4e])+", folded_text))


@lru_cache(maxsize=4096)
def is_residential_category(category: str) -> bool:
    """Return whether `category` names a place where people live, such as "Home" or "Condo"."""
    words = _normalize_words(category)
    return bool(
        "(private)" in category.casefold()
        or _HOME_PATTERN.fullmatch(words)
        or (_RESIDENTIAL_PATTERN.search(words) and not _BUSINESS_PATTERN.search(words))
    )


@lru_cache(maxsize=4096)
def is_public_category(category: str) -> bool:
    """Return whether `category` names a venue that is open to the public, such as "Coffee Shop"."""
    words = _normalize_words(category)
    is_restricted = re.search(r"\b(private|home|personal)\b(?! store)", words)
    return bool(_PUBLIC_PATTERN.search(words) and not is_restricted and not is_residential_category(category))
