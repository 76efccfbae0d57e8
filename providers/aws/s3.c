/* Objects in a bucket, encrypted as the backend block asks. */
#include "providers/aws/aws.h"

#include "base/encoding.h"
#include "base/hash.h"

char *s3_bucket_url(const Aws *aws, const char *name) {
    AUTO_FREE char *endpoint = aws_endpoint(aws, "s3");
    const char *host = strstr(endpoint, "://") + 3;
    /* No certificate covers a name with dots, and an address has no subdomains. */
    if (json_flag(aws->config, "use_path_style") || json_flag(aws->config, "force_path_style") ||
        strchr(name, '.') || strspn(host, "0123456789.") == strcspn(host, ":/"))
        return xasprintf("%s/%s", endpoint, name);
    return xasprintf("%.*s%s.%s", (int)(host - endpoint), endpoint, name, host);
}

static char *object_url(const char *bucket, const char *key) {
    AUTO_FREE char *encoded = url_encode(key, "/");
    return xasprintf("%s/%s", bucket, encoded);
}

static void add_encryption(const Aws *aws, bool writing, List *headers) {
    const char *own_key =
        state_setting(aws->config, "sse_customer_key", aws->environment, "AWS_SSE_CUSTOMER_KEY");
    const char *kms_key = text_or(json_text(aws->config, "kms_key_id"), NULL);
    AUTO_BUF Buf key = {0};
    if (!json_flag(aws->config, "encrypt"))
        return;
    if (own_key && base64_decode(own_key, &key)) {
        Digest digest = md5(key.data, key.length);
        AUTO_FREE char *sum = base64_encode(digest.bytes, digest.length);
        list_add(headers, "x-amz-server-side-encryption-customer-algorithm: AES256");
        list_addf(headers, "x-amz-server-side-encryption-customer-key: %s", own_key);
        list_addf(headers, "x-amz-server-side-encryption-customer-key-md5: %s", sum);
    } else if (writing) {
        list_addf(headers, "x-amz-server-side-encryption: %s", kms_key ? "aws:kms" : "AES256");
        if (kms_key)
            list_addf(headers, "x-amz-server-side-encryption-aws-kms-key-id: %s", kms_key);
    }
}

bool s3_get(Aws *aws, const char *bucket, const char *key, bool bulk, Stored *stored, Error *error) {
    AUTO_FREE char *url = object_url(bucket, key);
    AwsCall call = {"s3", "GET", url, .bulk = bulk};
    add_encryption(aws, false, &call.headers);
    AUTO(http_reply_clear) HttpReply reply = {0};
    bool found = aws_send(aws, &call, &reply, error);
    buf_clear(&stored->body);
    *stored = (Stored){.server_time = http_date(&reply)};
    if (!found)
        return error->kind == ERROR_NOT_FOUND || FAIL_WITHIN(error, "cannot read %s", key);
    SET_TEXT(stored->version, "%s", text_or(http_header(&reply, "ETag"), "*"));
    stored->body = reply.body;
    reply.body = (Buf){0};
    return true;
}

/* A condition on an object that is gone gets 404. */
static bool change(Aws *aws, AwsCall *call, const char *key, const char *version, Error *error) {
    if (version)
        list_addf(&call->headers, "%s: %s", *version ? "If-Match" : "If-None-Match", text_or(version, "*"));
    AUTO(http_reply_clear) HttpReply reply = {0};
    if (aws_send(aws, call, &reply, error))
        return true;
    error->kind = error->kind == ERROR_NOT_FOUND ? ERROR_CONFLICT : error->kind;
    return FAIL_WITHIN(error, "cannot write %s", key);
}

bool s3_put(Aws *aws, const char *bucket, const char *key, const char *body, const char *version,
            Error *error) {
    AUTO_FREE char *url = object_url(bucket, key);
    AwsCall call = {"s3", "PUT", url, .body = body, .bulk = strlen(body) > MIB};
    /* A bucket with Object Lock takes no object without a checksum. */
    Digest digest = md5(body, strlen(body));
    AUTO_FREE char *sum = base64_encode(digest.bytes, digest.length);
    list_addf(&call.headers, "Content-MD5: %s", sum);
    list_add(&call.headers, "Content-Type: application/json");
    if (!text_empty(json_text(aws->config, "acl")))
        list_addf(&call.headers, "x-amz-acl: %s", json_text(aws->config, "acl"));
    add_encryption(aws, true, &call.headers);
    return change(aws, &call, key, version, error);
}

bool s3_delete(Aws *aws, const char *bucket, const char *key, const char *version, Error *error) {
    AUTO_FREE char *url = object_url(bucket, key);
    return change(aws, &(AwsCall){"s3", "DELETE", url}, key, version, error);
}

typedef struct {
    const char *suffix;
    List *keys;
    char *next;
    bool complete;
} Listing;

static void visit(void *context, const char *path, const char *text) {
    Listing *listing = context;
    if (text_equal(path, "/ListBucketResult/Contents/Key") && text_ends(text, listing->suffix))
        list_add(listing->keys, text);
    if (text_equal(path, "/ListBucketResult/NextContinuationToken") && !listing->next)
        listing->next = url_encode(text, "");
    listing->complete |= text_equal(path, "/ListBucketResult");
}

bool s3_list(Aws *aws, const char *bucket, const char *suffix, List *keys, Error *error) {
    AUTO_FREE char *next = NULL;
    for (int page = 0; page < PAGE_LIMIT; page++) {
        AUTO_FREE char *url = xasprintf("%s/?%s%s%slist-type=2", bucket, next ? "continuation-token=" : "",
                                        text_or(next, ""), next ? "&" : "");
        AUTO(http_reply_clear) HttpReply reply = {0};
        Listing listing = {suffix, keys};
        bool ok = aws_send(aws, &(AwsCall){"s3", "GET", url}, &reply, error) &&
                  xml_walk(&reply.body, visit, &listing, error);
        free(next);
        next = listing.next;
        if (ok && !listing.complete)
            return FAIL(error, ERROR_FAILED, "the reply is not a list of objects");
        if (!ok || text_empty(next))
            return ok;
    }
    return FAIL(error, ERROR_FAILED, "the bucket has more than %d pages of objects", PAGE_LIMIT);
}

typedef struct {
    Store store;
    Aws *aws;
    const char *bucket, *folder; /* `folder` is the end of `where` */
} S3Store;

static bool store_get(Store *store, const char *key, Stored *stored, Error *error) {
    S3Store *self = (S3Store *)store;
    AUTO_FREE char *name = xasprintf("%s%s", self->folder, key);
    return s3_get(self->aws, self->bucket, name, store_key_is_bulk(key), stored, error);
}

static bool store_put(Store *store, const char *key, const char *body, const char *version, Error *error) {
    S3Store *self = (S3Store *)store;
    AUTO_FREE char *name = xasprintf("%s%s", self->folder, key);
    return s3_put(self->aws, self->bucket, name, body, version, error);
}

static bool store_remove(Store *store, const char *key, Error *error) {
    S3Store *self = (S3Store *)store;
    AUTO_FREE char *name = xasprintf("%s%s", self->folder, key);
    return s3_delete(self->aws, self->bucket, name, NULL, error);
}

Store *s3_store_new(Aws *aws, const char *bucket, char *folder) {
    S3Store *self = xcalloc(1, sizeof(*self));
    char *where = xasprintf("%s/%s", bucket, folder);
    *self = (S3Store){
        {store_get, store_put, store_remove, store_free, where}, aws, bucket, where + strlen(bucket) + 1};
    free(folder);
    return &self->store;
}
