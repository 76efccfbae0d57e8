#include "base/encoding.h"

#define ZLIB_CONST
#include <zlib.h>

#define GZIP_WINDOW (16 + MAX_WBITS)

void gzip_pack(const char *data, size_t length, Buf *out) {
    z_stream stream = {.next_in = (const Bytef *)data, .avail_in = (uInt)length};
    if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW, 8, Z_DEFAULT_STRATEGY) != Z_OK)
        abort();
    for (int code = Z_OK; code == Z_OK;) {
        Bytef chunk[32 * KIB];
        stream.next_out = chunk;
        stream.avail_out = sizeof(chunk);
        code = deflate(&stream, Z_FINISH);
        buf_add(out, chunk, sizeof(chunk) - stream.avail_out);
    }
    deflateEnd(&stream);
}

bool gzip_unpack(const Buf *packed, size_t limit, Buf *out, Error *error) {
    z_stream stream = {.next_in = (const Bytef *)buf_text(packed), .avail_in = (uInt)packed->length};
    int code = inflateInit2(&stream, GZIP_WINDOW);
    while (code == Z_OK && out->length <= limit) {
        Bytef chunk[32 * KIB];
        stream.next_out = chunk;
        stream.avail_out = sizeof(chunk);
        code = inflate(&stream, Z_NO_FLUSH);
        buf_add(out, chunk, sizeof(chunk) - stream.avail_out);
    }
    inflateEnd(&stream);
    if (out->length > limit)
        return FAIL(error, ERROR_REFUSED, "it unpacks to more than the limit of %zu MiB", limit / MIB);
    return code == Z_STREAM_END || FAIL(error, ERROR_REFUSED, "its gzip data is damaged or cut short");
}
