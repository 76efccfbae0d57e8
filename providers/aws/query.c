/* The Query protocol: a form goes out, and XML comes back. */
#include "providers/aws/aws.h"

#include "base/encoding.h"

#define TRIES 4
#define FIRST_BACKOFF 250
#define VALUE_LIMIT 500000

/* Elements end innermost first, so each depth gathers the children of the one that is still open. */
typedef struct {
    json_t *open[XML_DEPTH_LIMIT + 2];
    size_t values;
} Tree;

static void gather(void *context, const char *path, const char *text) {
    Tree *tree = context;
    size_t depth = 0;
    for (const char *c = path; *c; c++)
        depth += *c == '/';
    if (++tree->values > VALUE_LIMIT)
        return;
    json_t *value = tree->open[depth + 1] ? TAKE(tree->open[depth + 1]) : json_string(text);
    const char *name = path_name(path);
    bool listed = text_equal(name, "member") || text_equal(name, "item");
    if (!tree->open[depth])
        tree->open[depth] = listed ? json_array() : json_object();
    if (json_is_array(tree->open[depth]))
        json_array_append_new(tree->open[depth], value);
    else
        json_object_set_new(tree->open[depth], name, value);
}

static json_t *aws_xml_to_json(const Buf *document, Error *error) {
    Tree tree = {0};
    bool ok = xml_walk(document, gather, &tree, error) &&
              (tree.values <= VALUE_LIMIT ||
               FAIL(error, ERROR_FAILED, "the reply has more than %d elements", VALUE_LIMIT));
    json_t *root = ok ? json_incref(json_object_iter_value(json_object_iter(tree.open[1]))) : NULL;
    for (size_t i = 0; i < COUNT(tree.open); i++)
        json_decref(tree.open[i]);
    if (ok && !root)
        error_set(error, ERROR_FAILED, "the reply is not one of AWS's");
    return root;
}

/* Throttling comes as 400, and contention as 500, so the code decides. Only a message about our own fields is
 * quoted: one about the signature can echo the session token. */
static void explain(const char *service, const char *action, const HttpReply *reply, Error *error) {
    static const char *const passing[] = {
        "Throttling",         "ThrottlingException",       "RequestLimitExceeded",
        "ResourceContention", "ScalingActivityInProgress", NULL};
    static const char *const stale[] = {"ExpiredToken", "RequestExpired", "InvalidClientTokenId",
                                        "AuthFailure", NULL};
    AUTO_FREE char *code = aws_xml_text(&reply->body, "Code");
    AUTO_FREE char *message = aws_xml_text(&reply->body, "Message");
    if (text_in(code, passing)) {
        error_set(error, ERROR_UNAVAILABLE, "AWS put off %s: %s", action, code);
    } else if (text_in(code, stale)) {
        error_set(error, ERROR_UNAVAILABLE, "AWS answered %s. Check the credentials and the clock", code);
    } else if (text_in(code, FIELDS("AccessDenied", "AccessDeniedException", "UnauthorizedOperation"))) {
        error_set(error, ERROR_FAILED,
                  "the policy does not allow %s:%s. Allow it, as the Terraform module does", service, action);
        error->cause = CAUSE_DENIED;
    } else if (text_equal(code, "ValidationError")) {
        error_set(error, ERROR_FAILED, "AWS rejected %s: %.300s", action,
                  message ? text_defuse(message) : "");
        error->cause = CAUSE_INVALID;
    } else if (reply->status) {
        error_set(error,
                  reply->status >= 500   ? ERROR_UNKNOWN
                  : reply->status == 429 ? ERROR_UNAVAILABLE
                                         : ERROR_FAILED,
                  "AWS answered %ld %.80s to %s", reply->status, text_is_word(code, ".") ? code : "", action);
    }
}

static char *encode_form(const char *service, const char *action, const char *const *fields) {
    Buf form = {0};
    buf_printf(&form, "Action=%s&Version=%s", action,
               text_equal(service, "ec2") ? "2016-11-15" : "2011-01-01");
    for (; *fields; fields += 2)
        form_add(&form, fields[0], fields[1]);
    return buf_take(&form);
}

static json_t *result_of(const char *service, const char *action, const HttpReply *reply, Error *error) {
    AUTO_JSON json_t *root = aws_xml_to_json(&reply->body, error);
    AUTO_FREE char *name = xasprintf("%sResult", action);
    json_t *result = text_equal(service, "ec2") ? root : json_object_get(root, name);
    if (root)
        return json_is_object(result) ? json_incref(result) : json_object();
    error->kind = ERROR_UNKNOWN;
    return NULL;
}

/* Only a read is sent again. The instances of a fleet must not all come back at once, hence the jitter. */
json_t *aws_query(Aws *aws, const char *service, const char *action, const char *const *fields,
                  Error *error) {
    bool reads = text_after(action, "Describe") != NULL;
    AUTO_FREE char *form = encode_form(service, action, fields);
    AUTO_FREE char *endpoint = aws_endpoint(aws, service);
    AUTO_FREE char *url = xasprintf("%s/", endpoint);
    for (int attempt = 0;; attempt++) {
        if (!aws_sign_in(aws, error)) {
            error->kind = ERROR_UNAVAILABLE;
            return NULL;
        }
        AwsCall call = {service, "POST", url, .body = form, .once = !reads, .purpose = action};
        list_add(&call.headers, "Content-Type: application/x-www-form-urlencoded; charset=utf-8");
        AUTO(http_reply_clear) HttpReply reply = {0};
        if (aws_send_as(aws, true, &call, &reply, error))
            return result_of(service, action, &reply, error);
        if (reply.status >= 300)
            explain(service, action, &reply, error);
        if (!reads || reply.status < 400 || error->kind == ERROR_FAILED || attempt + 1 == TRIES)
            return NULL;
        Millis backoff = FIRST_BACKOFF << attempt;
        sleep_for(backoff / 2 + monotonic_now() % backoff);
    }
}

json_t *aws_first(Aws *aws, const char *action, const char *field, const char *value, Error *error) {
    AUTO_JSON json_t *reply = NULL;
    /* A page may be empty and still have a successor. */
    for (int page = 0; page < PAGE_LIMIT && (!page || !text_empty(json_text(reply, "NextToken"))); page++) {
        AUTO_JSON json_t *before = TAKE(reply);
        reply = aws_query(aws, "autoscaling", action,
                          FIELDS(field, value, "NextToken", json_text(before, "NextToken")), error);
        json_t *first = json_array_get(json_at(reply, text_after(action, "Describe")), 0);
        if (!reply || first)
            return json_incref(first);
    }
    return json_object();
}
