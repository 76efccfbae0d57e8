// Turns the packages that tools/definitions has unpacked into one file of the same form for each API:
//   {schemas: {NAME: SCHEMA}, routes: [{method, path, parameters, body, replies: {STATUS: {body, headers}}}]}
// A parameter is {in, name, required, constant, slashes, schema}.
// A schema is OpenAPI 3.0's, with "$ref" holding a bare name.
"use strict";
const fs = require("fs");
const vm = require("vm");

const [packages, output] = process.argv.slice(2);
const read = (path) => fs.readFileSync(`${packages}/${path}`, "utf8");
const mapValues = (object, change) =>
    Object.fromEntries(Object.entries(object ?? {}).map(([key, value]) => [key, change(value, key)]));

// Azure's TypeScript declarations. Only they list the values of an enum that may grow.
function declarations(source) {
    const text = source.replace(/\/\*\*[^]*?\*\//g, "");
    const strings = (list) => [...list.matchAll(/"([^"]*)"/g)].map((found) => found[1]);
    const enums = {}, interfaces = {};
    for (const [, name, list] of text.matchAll(/enum Known(\w+) \{([^}]*)\}/g)) enums[name] = strings(list);
    for (const [, name, list] of text.matchAll(/type (\w+) = ("[^;]*);/g)) enums[name] = strings(list);
    // The declarations call this list deprecated. It lacks every size of the last years.
    delete enums.VirtualMachineSizeTypes;
    for (const [, name, parent, body] of text.matchAll(/interface (\w+)(?: extends ([^{]+))? \{\r?$([^]*?)^\}/gm)) {
        const members = [...body.matchAll(/^ {4}(readonly )?(\w+)(\?)?: ([^;{]+);/gm)];
        interfaces[name] = {
            parent,
            members: members.map(([, readOnly, key, optional, type]) => ({key, type, readOnly, optional})),
        };
    }
    const members = (name) => (interfaces[name] ? [...members(interfaces[name].parent), ...interfaces[name].members] : []);
    return {enums, interfaces, members};
}

// The tables of a generated client are plain data, so they need none of the client's dependencies.
function evaluate(source, scope = {}) {
    vm.runInNewContext(source.replace(/^import [^;]*;/gm, "").replace(/^(export )?(const|let) /gm, "var "), scope);
    return scope;
}

const SCALARS = {
    String: {type: "string"}, Number: {type: "number"}, Boolean: {type: "boolean"}, TimeSpan: {type: "string"},
    Uuid: {type: "string", format: "uuid"}, ByteArray: {type: "string", format: "byte"},
    DateTime: {type: "string", format: "date-time"}, DateTimeRfc1123: {type: "string", format: "http-date"},
    Stream: {format: "binary"}, any: {},
};
const LIMITS = {
    InclusiveMinimum: "minimum", InclusiveMaximum: "maximum", MinLength: "minLength", MaxLength: "maxLength",
    MinItems: "minItems", MaxItems: "maxItems", MultipleOf: "multipleOf", Pattern: "pattern",
};

function known(table, key) {
    if (!(key in table)) throw new Error(`tools/definitions.js does not know the ${key} of Azure's mappers`);
    return table[key];
}

// A client that AutoRest made: mappers, parameters and a specification of each operation.
function fromMappers(folder, xml = false) {
    const Mappers = evaluate(read(`${folder}/models/mappers.js`));
    const aliases = Object.fromEntries(Object.entries(Mappers).map(([name, mapper]) => [`${name}Mapper`, mapper]));
    const formats = {QueryCollectionFormat: {Csv: ","}};
    const Parameters = evaluate(read(`${folder}/models/parameters.js`), {...aliases, ...formats});
    const declared = declarations(xml ? "" : read(`${folder}/models/index.d.ts`));
    const schemas = {};

    function schema(mapper, declaredType = "") {
        const {type} = mapper;
        let result;
        if (type.name === "Composite") result = {$ref: model(type.className)};
        else if (type.name === "Sequence") result = {type: "array", items: schema(type.element, declaredType.replace("[]", ""))};
        else if (type.name === "Dictionary") result = {type: "object", additionalProperties: schema(type.value)};
        else if (type.name === "Enum") result = {type: typeof type.allowedValues[0], enum: type.allowedValues};
        else result = {...known(SCALARS, type.name), enum: declared.enums[declaredType]};
        if (mapper.isConstant) result.enum = [mapper.defaultValue];
        for (const [name, limit] of Object.entries(mapper.constraints ?? {}))
            result[known(LIMITS, name)] = limit.source ?? limit;
        return {...result, readOnly: mapper.readOnly, nullable: mapper.nullable};
    }

    function wirePath(property) {
        if (!xml) return property.serializedName.split(/(?<!\\)\./).map((part) => part.replaceAll("\\.", "."));
        if (property.xmlIsMsText) return ["#text"];
        if (property.xmlIsAttribute) return [`@${property.xmlName}`];
        return property.xmlIsWrapped ? [property.xmlName, property.xmlElementName] : [property.xmlElementName ?? property.xmlName];
    }

    function model(name) {
        if (schemas[name]) return name;
        const empty = () => ({type: "object", properties: {}, required: []});
        const {modelProperties, additionalProperties} = Mappers[name].type;
        const whole = (schemas[name] = empty());
        if (additionalProperties) whole.additionalProperties = {};
        for (const [key, property] of Object.entries(modelProperties ?? {})) {
            // The client flattens "properties.x". On the wire it is nested.
            const path = wirePath(property), last = path.pop();
            const parent = path.reduce((outer, part) => (outer.properties[part] ??= empty()), whole);
            parent.properties[last] = schema(property, declared.members(name).find((each) => each.key === key)?.type);
            // XML has no way to write an empty list.
            if (property.required && !(xml && property.type.name === "Sequence")) parent.required.push(last);
        }
        return name;
    }

    const parameter = (place, mapper, declaredType, optional) => ({
        in: place,
        name: mapper.headerCollectionPrefix ? `${mapper.headerCollectionPrefix}*` : mapper.serializedName,
        required: !optional && Boolean(mapper.required || mapper.isConstant),
        constant: !optional && mapper.isConstant,
        schema: mapper.headerCollectionPrefix ? {type: "string"} : schema(mapper, declaredType),
    });

    function route(spec, options) {
        const of = (place, list = []) => list.map(({mapper, parameterPath, skipEncoding}) => ({
            ...parameter(place, mapper, options.find((each) => each.key === parameterPath[1])?.type, parameterPath[0] === "options"),
            slashes: skipEncoding,
        }));
        const body = spec.requestBody?.mapper;
        return {
            method: spec.httpMethod,
            path: spec.path,
            parameters: [...of("path", spec.urlParameters), ...of("query", spec.queryParameters), ...of("header", spec.headerParameters)],
            // An optional body is one of the method's options.
            body: body && {schema: schema(body), required: typeof spec.requestBody.parameterPath === "string"},
            replies: mapValues(spec.responses, ({bodyMapper, headersMapper}) => ({
                body: bodyMapper && schema(bodyMapper),
                headers: Object.values(headersMapper?.type.modelProperties ?? {}).map((each) => parameter("header", each)),
            })),
        };
    }

    const routes = [];
    for (const file of fs.readdirSync(`${packages}/${folder}/operations`).filter((name) => name.endsWith(".js"))) {
        const source = read(`${folder}/operations/${file}`), start = source.search(/^const \w+OperationSpec = /m);
        if (start < 0) continue;
        const specs = evaluate(source.slice(start), {Mappers, Parameters, serializer: null, xmlSerializer: null});
        for (const [name, spec] of Object.entries(specs)) {
            // These would match any request, or any resource.
            if (!name.endsWith("OperationSpec") || /^\/?\{(nextLink|\w+Id)\}$|\{resourceType\}\/\{resourceName\}$/.test(spec.path)) continue;
            const wanted = `${file.replace(/(Operations)?\.js$/, "")}${name.replace("OperationSpec", "")}OptionalParams`;
            const options = Object.keys(declared.interfaces).find((each) => each.toLowerCase() === wanted.toLowerCase());
            routes.push(route(spec, declared.members(options)));
        }
    }
    return {schemas, routes};
}

// A newer client has no mappers. Its reads that take no options follow from its declarations and its code.
function fromDeclarations(folder, group, models) {
    const both = (ending) => read(`${folder}/models/models${ending}`) + read(`${folder}/models/${models}/models${ending}`);
    const declared = declarations(both(".d.ts")), code = both(".js"), schemas = {};

    function schema(type) {
        if (type.endsWith("[]")) return {type: "array", items: schema(type.slice(0, -2))};
        if (type.startsWith("Record<string, ")) return {type: "object", additionalProperties: schema(type.slice(15, -1))};
        if (["string", "number", "boolean"].includes(type)) return {type};
        if (type === "Date") return SCALARS.DateTime;
        if (declared.enums[type]) return {type: "string", enum: declared.enums[type]};
        if (!schemas[type]) {
            const {parent, members} = known(declared.interfaces, type);
            const flattened = new RegExp(`\\.\\.\\._${type}PropertiesDeserializer\\(`, "i").test(code);
            schemas[type] = {};
            schemas[type] = object(declared.members(flattened ? parent : type));
            if (flattened) schemas[type].properties.properties = object(members);
        }
        return {$ref: type};
    }

    function object(members) {
        // A flattened "name" that would clash is called "namePropertiesName".
        const wire = (member) => member.key.replace(/Properties[A-Z]\w*$/, "");
        return {
            type: "object",
            properties: Object.fromEntries(members.map((each) => [wire(each), schema(each.type)])),
            required: members.filter((each) => !each.optional).map(wire),
        };
    }

    const source = read(`${folder}/api/${group}/operations.js`), routes = [];
    const named = (name) => schema(Object.keys(declared.interfaces).find((each) => each.toLowerCase() === name.toLowerCase()));
    for (const operation of source.split(/^export function _/m)) {
        const path = operation.match(/expandUrlTemplate\("([^"]*)\{\?api%2Dversion\}"/)?.[1];
        if (!path || !operation.includes(".path(path).get(")) continue;
        const version = {type: "string", enum: [operation.match(/"api%2Dversion": "([^"]+)"/)[1]]};
        routes.push({
            method: "GET",
            path,
            parameters: [{in: "query", name: "api-version", required: true, constant: true, schema: version}],
            replies: {
                200: {body: named(operation.match(/return (\w+)Deserializer\(result\.body\)/)[1])},
                default: {body: named(operation.match(/details = (\w+)Deserializer/)[1])},
            },
        });
    }
    return {schemas, routes};
}

function fromOpenApi(file) {
    const {paths, components} = JSON.parse(read(file)), schemas = {};
    const resolve = (each) => each.$ref?.split("/").slice(2).reduce((outer, key) => outer[key], components) ?? each;
    const prose = /^(description|title|examples?|default|deprecated|discriminator|x-.*)$/;

    function schema(source) {
        if (typeof source !== "object") return source;
        if (source.$ref) {
            const name = source.$ref.split("/").pop();
            if (!schemas[name]) Object.assign((schemas[name] = {}), schema(resolve(source)));
            return {$ref: name};
        }
        return mapValues(source, (value, key) => {
            if (key === "properties") return mapValues(value, schema);
            if (key === "items" || key === "additionalProperties") return schema(value);
            if (["allOf", "anyOf", "oneOf"].includes(key)) return value.map(schema);
            return prose.test(key) ? undefined : value;
        });
    }

    const json = (holder) => holder.content?.["application/json"]?.schema && schema(holder.content["application/json"].schema);
    const routes = Object.entries(paths).flatMap(([path, methods]) => Object.entries(methods).map(([method, operation]) => ({
        method: method.toUpperCase(),
        path,
        parameters: (operation.parameters ?? []).map(resolve).map((each) => ({
            in: each.in, name: each.name, required: each.required, slashes: each["x-multi-segment"], schema: schema(each.schema),
        })),
        body: operation.requestBody && {schema: json(operation.requestBody) ?? SCALARS.Stream, required: operation.requestBody.required},
        replies: mapValues(operation.responses, (reply) => ({body: json(resolve(reply))})),
    })));
    return {schemas, routes};
}

const APIS = {
    compute: fromMappers("arm-compute/dist/esm"),
    authorization: fromMappers("arm-authorization/dist-esm/src"),
    monitor: fromDeclarations("arm-monitor/dist/esm", "autoscaleSettings", "autoScaleApi"),
    resources: fromMappers("arm-resources/dist-esm/src"),
    storage: fromMappers("arm-storage/dist-esm/src"),
    identity: fromMappers("arm-msi/dist/esm"),
    blob: fromMappers("storage-blob/dist-esm/storage-blob/src/generated/src", true),
    github: fromOpenApi("openapi/generated/api.github.com.json"),
};
for (const [name, api] of Object.entries(APIS)) {
    if (!api.routes.length) throw new Error(`found no route of ${name}. Its package has changed its layout`);
    fs.writeFileSync(`${output}/${name}.json`, JSON.stringify(api));
}
