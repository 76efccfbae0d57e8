#include "base/hash.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>

static Digest spell(Digest digest, unsigned length) {
    digest.length = length;
    for (size_t i = 0; i < length; i++)
        text_set(digest.hex + 2 * i, 3, "%02x", digest.bytes[i]);
    return digest;
}

static Digest digest_of(const EVP_MD *kind, const void *data, size_t length) {
    Digest digest = {0};
    unsigned size = 0;
    if (!EVP_Digest(length ? data : "", length, digest.bytes, &size, kind, NULL))
        abort();
    return spell(digest, size);
}

Digest sha256(const void *data, size_t length) {
    return digest_of(EVP_sha256(), data, length);
}

Digest sha256_text(const char *text) {
    return sha256(text, strlen(text));
}

Digest md5(const void *data, size_t length) {
    /* A machine in FIPS mode offers MD5 only to those who ask for it this way. */
    EVP_MD *kind = EVP_MD_fetch(NULL, "MD5", "-fips");
    Digest digest = kind ? digest_of(kind, data, length) : (Digest){0};
    EVP_MD_free(kind);
    return digest;
}

Digest hmac_sha256(const void *key, size_t key_length, const char *text) {
    Digest digest = {0};
    unsigned size = 0;
    if (!HMAC(EVP_sha256(), key, (int)key_length, (const unsigned char *)text, strlen(text), digest.bytes,
              &size))
        abort();
    return spell(digest, size);
}
