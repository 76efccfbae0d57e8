#include "base/encoding.h"

#include <expat.h>

typedef struct {
    XML_Parser parser;
    XmlVisitor *visit;
    void *context;
    Buf path, text;
    int depth;
} Walk;

static void on_start(void *data, const char *name, const char **attributes) {
    Walk *walk = data;
    if (++walk->depth > XML_DEPTH_LIMIT)
        XML_StopParser(walk->parser, XML_FALSE);
    buf_printf(&walk->path, "/%s", name);
    buf_clear(&walk->text);
}

static void on_end(void *data, const char *name) {
    Walk *walk = data;
    if (walk->depth > XML_DEPTH_LIMIT) /* expat still ends an empty element after it is stopped */
        return;
    walk->depth--;
    walk->visit(walk->context, walk->path.data, buf_text(&walk->text));
    walk->path.length -= strlen(name) + 1;
    walk->path.data[walk->path.length] = '\0';
    buf_clear(&walk->text);
}

static void on_text(void *data, const char *text, int length) {
    buf_add(&((Walk *)data)->text, text, (size_t)length);
}

/* No service that we talk to sends a DTD, and one could define entities that expand without end. */
static void on_doctype(void *data, const char *name, const char *system, const char *public, int subset) {
    XML_StopParser(((Walk *)data)->parser, XML_FALSE);
}

bool xml_walk(const Buf *document, XmlVisitor *visit, void *context, Error *error) {
    Walk walk = {.parser = XML_ParserCreate(NULL), .visit = visit, .context = context};
    if (!walk.parser)
        abort();
    XML_SetUserData(walk.parser, &walk);
    XML_SetElementHandler(walk.parser, on_start, on_end);
    XML_SetCharacterDataHandler(walk.parser, on_text);
    XML_SetStartDoctypeDeclHandler(walk.parser, on_doctype);
    bool ok = XML_Parse(walk.parser, buf_text(document), (int)document->length, XML_TRUE) == XML_STATUS_OK;
    if (walk.depth > XML_DEPTH_LIMIT)
        error_set(error, ERROR_FAILED, "the reply nests XML deeper than the limit of %d. Check the address",
                  XML_DEPTH_LIMIT);
    else if (!ok)
        error_set(error, ERROR_FAILED, "the reply is not valid XML: %s",
                  XML_ErrorString(XML_GetErrorCode(walk.parser)));
    XML_ParserFree(walk.parser);
    buf_clear(&walk.path);
    buf_clear(&walk.text);
    return ok;
}
