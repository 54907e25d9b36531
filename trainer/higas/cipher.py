"""Inner products of one party's encrypted vector with another's plain columns, by Microsoft SEAL's BFV scheme.

A ciphertext's slots are cut into `groups`. Each group holds the same stretch of the vector, and is multiplied by one
column. The slots of a reply would show single products, so each gets a uniform mask, and a group's masks sum to zero.
The masks are freshly encrypted and the reply is rounded to the smallest modulus, so that its noise hides the columns.

Only the polynomials' coefficients are sent, at a length that the reader knows. SEAL's own format is compressed and
states its own sizes, which a sender could abuse, so the reader builds that format around the coefficients itself.
"""

import math
import os
import struct
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from trainer.base.errors import InputError

try:
    from tenseal import sealapi as seal
except ImportError:
    raise InputError("Hi-GAS needs TenSEAL; run `pip install 'fedmarket[higas]'`") from None

SLOTS = 8192
PRIMES, PRIME_BYTES = 4, 6  # 192 bits, of the 218 that the standard allows this degree at 128-bit security
PLAIN_BITS = 36  # so a product must stay under 2**35 in size
POLYNOMIAL = SLOTS * PRIME_BYTES
WORDS = {"Ciphertext": 2 * (PRIMES - 1), "PublicKey": 2 * PRIMES, "SecretKey": PRIMES, "reply": 2}  # per slot
PUBLIC_BYTES = WORDS["PublicKey"] * POLYNOMIAL
HEADER = struct.Struct("<5sB2xQ")  # SEAL's magic and version, compression, size


def vector_bytes(length: int, groups: int) -> int:
    """The size of an encrypted vector of `length` numbers."""
    return math.ceil(length / (SLOTS // groups)) * WORDS["Ciphertext"] * POLYNOMIAL


def reply_bytes(columns: int, groups: int) -> int:
    """The size of a reply that holds a vector's products with this many columns."""
    return math.ceil(columns / groups) * WORDS["reply"] * POLYNOMIAL


class KeyPair:
    """The keys of the party that encrypts the vector: new ones, or those that `dumps` saved."""

    def __init__(self, saved: bytes | None = None) -> None:
        scheme = self._scheme = _scheme()
        keys = seal.KeyGenerator(scheme.context, *(scheme.unpack("SecretKey", saved) if saved else ()))
        self._secret, self._public = keys.secret_key(), seal.PublicKey()
        keys.create_public_key(self._public)

    def dumps(self) -> bytes:
        """The secret key as bytes."""
        return _pack("SecretKey", self._secret)

    @property
    def public(self) -> bytes:
        """The public key as bytes, which the other party needs to encrypt its masks."""
        return _pack("PublicKey", self._public)

    def encrypt(self, vector: np.ndarray, groups: int) -> bytes:
        """Encrypt a vector of integers, to be multiplied by `groups` columns at a time."""
        encryptor, parts = seal.Encryptor(self._scheme.context, self._secret), []
        for stretch in _blocks(vector[:, None], SLOTS // groups, 1)[:, 0]:
            sealed = seal.Ciphertext()
            encryptor.encrypt_symmetric(self._scheme.encode(np.tile(stretch, (groups, 1))), sealed)
            parts.append(_pack("Ciphertext", sealed))
        return b"".join(parts)

    def slots(self, reply: bytes) -> np.ndarray:
        """Decrypt a reply to its masked slots, which is all that the key's owner can learn from it."""
        decryptor, plain, rows = seal.Decryptor(self._scheme.context, self._secret), seal.Plaintext(), []
        for sealed in self._scheme.unpack("reply", reply):
            decryptor.decrypt(sealed, plain)
            rows.append(np.array(self._scheme.encoder.decode_uint64(plain), np.int64))
        return np.array(rows)

    def decrypt(self, reply: bytes, groups: int) -> np.ndarray:
        """Decrypt a reply to one inner product for each column, padded with zeros to a multiple of `groups`."""
        width, modulus = SLOTS // groups, self._scheme.modulus
        sums = self.slots(reply)[:, : groups * width].reshape(-1, width).sum(1)
        return (sums + modulus // 2) % modulus - modulus // 2


class EncryptedVector:
    """Another party's encrypted vector, which can be multiplied but not read."""

    def __init__(self, public: bytes, vector: bytes, groups: int) -> None:
        scheme = self._scheme = _scheme()
        self._encryptor = seal.Encryptor(scheme.context, *scheme.unpack("PublicKey", public))
        self._groups, self._stretches = groups, scheme.unpack("Ciphertext", vector)
        for stretch in self._stretches:
            scheme.evaluator.transform_to_ntt_inplace(stretch)

    def times(self, columns: np.ndarray) -> bytes:
        """Return the encrypted inner products of the vector with each of these columns of integers."""
        blocks = _blocks(columns, SLOTS // self._groups, self._groups)
        return b"".join(self._reply(blocks[:, batch]) for batch in range(blocks.shape[1]))

    def _reply(self, blocks: np.ndarray) -> bytes:
        scheme, evaluator = self._scheme, self._scheme.evaluator
        masks = np.frombuffer(os.urandom(8 * blocks[0].size), np.uint64).reshape(blocks[0].shape)
        masks = (masks % np.uint64(scheme.modulus)).astype(np.int64)
        masks[:, 0] -= masks.sum(1)
        total = seal.Ciphertext()
        self._encryptor.encrypt(scheme.encode(masks), total)
        evaluator.transform_to_ntt_inplace(total)
        for stretch, block in zip(self._stretches, blocks, strict=True):
            if block.any():  # SEAL refuses to multiply by a plaintext of zeros
                plain, product = scheme.encode(block), seal.Ciphertext()
                evaluator.transform_to_ntt_inplace(plain, scheme.context.first_parms_id())
                evaluator.multiply_plain(stretch, plain, product)
                evaluator.add_inplace(total, product)
        evaluator.transform_from_ntt_inplace(total)
        evaluator.mod_switch_to_inplace(total, scheme.context.last_parms_id())
        return _pack("reply", total)


class _Scheme:
    def __init__(self) -> None:
        parameters = seal.EncryptionParameters(seal.SCHEME_TYPE.BFV)
        parameters.set_poly_modulus_degree(SLOTS)
        parameters.set_coeff_modulus(seal.CoeffModulus.Create(SLOTS, [8 * PRIME_BYTES] * PRIMES))
        parameters.set_plain_modulus(seal.PlainModulus.Batching(SLOTS, PLAIN_BITS))
        self.context = seal.SEALContext(parameters, True, seal.SEC_LEVEL_TYPE.TC128)
        self.encoder, self.evaluator = seal.BatchEncoder(self.context), seal.Evaluator(self.context)
        self.modulus: int = parameters.plain_modulus().value()
        keys, public, fresh, reply = (
            seal.KeyGenerator(self.context),
            seal.PublicKey(),
            seal.Ciphertext(),
            seal.Ciphertext(),
        )
        keys.create_public_key(public)
        seal.Encryptor(self.context, public).encrypt_zero(fresh)
        self.evaluator.mod_switch_to(fresh, self.context.last_parms_id(), reply)
        samples = {"Ciphertext": fresh, "PublicKey": public, "SecretKey": keys.secret_key(), "reply": reply}
        self._frames = {kind: (type(each), _saved(each)[: -8 * SLOTS * WORDS[kind]]) for kind, each in samples.items()}

    def encode(self, slots: np.ndarray) -> Any:
        plain = seal.Plaintext()
        self.encoder.encode((slots.ravel() % self.modulus).tolist(), plain)
        return plain

    def unpack(self, kind: str, packed: bytes) -> list[Any]:
        (make, frame), found = self._frames[kind], []
        with tempfile.TemporaryDirectory() as folder:
            path, words = Path(folder) / kind, np.zeros((SLOTS * WORDS[kind], 8), np.uint8)
            try:
                for coefficients in np.frombuffer(packed, np.uint8).reshape(-1, len(words), PRIME_BYTES):
                    words[:, :PRIME_BYTES] = coefficients
                    path.write_bytes(frame + words.tobytes())
                    found.append(make())
                    found[-1].load(self.context, str(path))
            except (RuntimeError, ValueError):
                raise InputError("a key or ciphertext is damaged; check that both sides run the same release") from None
        return found


_scheme = cache(_Scheme)


def _saved(thing: Any) -> bytes:
    """An object of our own in SEAL's format, uncompressed. The bindings write only to files, and only with zstd."""
    with tempfile.TemporaryDirectory() as folder:
        thing.save(str(path := Path(folder) / "saved"))
        raw = path.read_bytes()
    body = pa.CompressedInputStream(pa.BufferReader(raw[HEADER.size :]), "zstd").read()
    return HEADER.pack(HEADER.unpack_from(raw)[0], 0, HEADER.size + len(body)) + body


def _pack(kind: str, thing: Any) -> bytes:
    words = np.frombuffer(_saved(thing)[-8 * SLOTS * WORDS[kind] :], np.uint8).reshape(-1, 8)
    return words[:, :PRIME_BYTES].tobytes()


def _blocks(matrix: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Cut a zero-padded matrix into blocks, indexed by (stretch of rows, batch of columns, column, row)."""
    padded = np.pad(matrix.astype(np.int64), [(0, -len(matrix) % rows), (0, -matrix.shape[1] % columns)])
    return padded.reshape(len(padded) // rows, rows, -1, columns).transpose(0, 2, 3, 1)
