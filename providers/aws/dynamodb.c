/* The table in which Terraform keeps a lock, and a digest of the state that must match or plans fail. */
#include "providers/aws/aws.h"

/* Takes `request`. */
static json_t *ask(Aws *aws, const char *action, json_t *request, Error *error) {
    json_put_text(request, "TableName", json_text(aws->config, "dynamodb_table"));
    AUTO_FREE char *body = json_line(request);
    json_decref(request);
    AUTO_FREE char *endpoint = aws_endpoint(aws, "dynamodb");
    AUTO_FREE char *url = xasprintf("%s/", endpoint);
    AwsCall call = {"dynamodb", "POST", url, .body = body};
    list_add(&call.headers, "Content-Type: application/x-amz-json-1.0");
    list_addf(&call.headers, "X-Amz-Target: DynamoDB_20120810.%s", action);
    AUTO(http_reply_clear) HttpReply reply = {0};
    if (aws_send(aws, &call, &reply, error))
        return json_parse(&reply.body, "DynamoDB's reply", error);
    error_prefix(error, "%s in the table %s", action, json_text(aws->config, "dynamodb_table"));
    return NULL;
}

static json_t *with_text(json_t *object, const char *name, const char *text) {
    json_t *value = json_object();
    json_put_text(value, "S", text);
    json_object_set_new(object, name, value);
    return object;
}

static json_t *item(const char *id) {
    return with_text(json_object(), "LockID", id);
}

static json_t *get_item(Aws *aws, const char *id, Error *error) {
    return ask(aws, "GetItem", json_pack("{so sb}", "Key", item(id), "ConsistentRead", true), error);
}

static void read_lock(const json_t *found, StateLock *lock) {
    const char *info = json_text(found, "Info.S");
    lock->held = found != NULL;
    state_lock_parse(info, lock);
}

bool table_look(Aws *aws, const char *path, StateLock *lock, Error *error) {
    AUTO_JSON json_t *reply = get_item(aws, path, error);
    read_lock(json_at(reply, "Item"), lock);
    return reply != NULL;
}

bool table_locks(Aws *aws, const char *bucket_name, StateLocks *locks, Error *error) {
    AUTO_JSON json_t *reply = NULL;
    for (int page = 0; page < PAGE_LIMIT; page++) {
        json_t *request = json_pack("{sb sO*}", "ConsistentRead", true, "ExclusiveStartKey",
                                    json_at(reply, "LastEvaluatedKey"));
        json_decref(reply);
        reply = ask(aws, "Scan", request, error);
        JSON_EACH (found, json_at(reply, "Items")) {
            const char *path = json_text(found, "LockID.S");
            if (json_at(found, "Digest") || !text_after(text_after(path, bucket_name), "/"))
                continue;
            StateLock *lock = APPEND(locks->items, locks->count);
            SET_TEXT(lock->state, "s3:%s", path);
            read_lock(found, lock);
        }
        if (!json_at(reply, "LastEvaluatedKey"))
            return reply != NULL;
    }
    return FAIL(error, ERROR_FAILED, "the table has more than %d pages of items", PAGE_LIMIT);
}

static bool change_if(Aws *aws, const char *action, json_t *request, const char *condition, const char *value,
                      Error *error) {
    json_put_text(request, "ConditionExpression", condition);
    if (value)
        json_object_set_new(request, "ExpressionAttributeValues", with_text(json_object(), ":seen", value));
    AUTO_JSON json_t *reply = ask(aws, action, request, error);
    return reply != NULL;
}

bool table_swap(Aws *aws, const char *path, const StateLock *seen, const StateLock *ours, Error *error) {
    AUTO_FREE char *info = ours ? state_lock_info(ours) : NULL;
    json_t *request = ours ? json_pack("{so}", "Item", with_text(item(path), "Info", info))
                           : json_pack("{so}", "Key", item(path));
    const char *action = ours ? "PutItem" : "DeleteItem";
    if (!seen->held)
        return change_if(aws, action, request, "attribute_not_exists(LockID)", NULL, error);
    if (*seen->id)
        return change_if(aws, action, request, "contains(Info, :seen)", seen->id, error);
    return change_if(aws, action, request, "attribute_not_exists(Info) OR NOT contains(Info, :seen)",
                     "\"ID\"", error);
}

char *table_digest(Aws *aws, const char *path, Error *error) {
    AUTO_FREE char *id = xasprintf("%s-md5", path);
    AUTO_JSON json_t *reply = get_item(aws, id, error);
    return reply ? xstrdup(text_or(json_text(reply, "Item.Digest.S"), "")) : NULL;
}

bool table_set_digest(Aws *aws, const char *path, const char *old, const char *digest, Error *error) {
    AUTO_FREE char *id = xasprintf("%s-md5", path);
    return change_if(aws, "PutItem", json_pack("{so}", "Item", with_text(item(id), "Digest", digest)),
                     *old ? "Digest = :seen" : "attribute_not_exists(Digest)", text_or(old, NULL), error);
}
