// Holds requests and replies to GitHub's published OpenAPI description.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const programs = process.env.CONVEYOR_TEST_PROGRAMS;
const Ajv = createRequire(`${programs}/`)("ajv");
const file = `${programs}/node_modules/@octokit/openapi/generated/api.github.com.json`;
const description = JSON.parse(readFileSync(file, "utf8"));
const ajv = new Ajv({ strict: false, validateFormats: false, validateSchema: false, code: { optimize: false } });
const validators = new Map();

const resolve = (node) => (node?.$ref ? resolve(node.$ref.split("/").slice(1).reduce((at, key) => at[key], description)) : node);
const jsonOf = (part) => resolve(part)?.content?.["application/json"]?.schema;
const mapValues = (object, change) => Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value, key)]));

// OpenAPI's schemas as Ajv takes them, each named one added when it is first met.
const added = new Set();
function translate(node) {
  if (Array.isArray(node)) return node.map(translate);
  if (node === null || typeof node !== "object") return node;
  if (node.$ref) {
    const name = node.$ref.split("/").pop();
    if (!added.has(name)) added.add(name), ajv.addSchema(translate(resolve(node)), name);
    return { $ref: name };
  }
  const { nullable, example, properties, ...rest } = node;
  const schema = { ...mapValues(rest, translate), ...(properties && { properties: mapValues(properties, translate) }) };
  return nullable ? { anyOf: [{ type: "null" }, schema] } : schema;
}

function validate(schema, value, what) {
  if (!validators.has(schema)) validators.set(schema, ajv.compile(translate(schema)));
  const fits = validators.get(schema);
  if (!fits(value)) throw new Error(`${what}: ${ajv.errorsText(fits.errors).slice(0, 2000)}`);
}

// A schema and all that it is composed of.
function parts(node) {
  const schema = resolve(node);
  return [schema, ...["allOf", "oneOf", "anyOf"].flatMap((key) => schema[key] ?? []).flatMap(parts)];
}

// The description allows any extra field, so a misspelt one would pass.
function rejectUnknown(schemas, value, what) {
  if (value === null || typeof value !== "object") return;
  const all = schemas.flatMap(parts);
  for (const [key, item] of Object.entries(value)) {
    const known = all.flatMap((schema) => (Array.isArray(value) ? schema.items : schema.properties?.[key]) ?? []);
    if (known.length === 0) throw new Error(`${what}: unknown field ${key}`);
    rejectUnknown(known, item, what);
  }
}

// Adds the required fields that the double has no opinion on.
function fill(node, value) {
  const schema = resolve(node);
  if (value === null || (value === undefined && schema.nullable)) return null;
  if (schema.allOf) return schema.allOf.reduce((partial, part) => fill(part, partial), value);
  const choices = schema.oneOf ?? schema.anyOf;
  if (choices && !schema.properties) return value ?? fill(choices[0]);
  if (schema.type === "array") return (value ?? []).map((item) => fill(schema.items, item));
  if (!schema.properties) return value ?? schema.enum?.[0] ?? { string: "", integer: 0, number: 0, boolean: false }[schema.type] ?? {};
  const given = { ...Object.fromEntries((schema.required ?? []).map((key) => [key, undefined])), ...value };
  return mapValues(given, (item, key) => (schema.properties[key] ? fill(schema.properties[key], item) : (item ?? null)));
}

export function operation(method, path) {
  const found = description.paths[path]?.[method.toLowerCase()];
  if (!found) throw new Error(`GitHub has no ${method} ${path}`);
  const what = `${method} ${path}`;
  return {
    checkRequest(query, body) {
      for (const [name, text] of query) {
        const parameter = found.parameters.map(resolve).find((one) => one.in === "query" && one.name === name);
        if (!parameter) throw new Error(`${what}: unknown parameter ${name}`);
        validate(parameter.schema, parameter.schema.type === "integer" ? Number(text) : text, `${what}?${name}`);
      }
      const schema = jsonOf(found.requestBody);
      if (!schema && body !== undefined) throw new Error(`${what} takes no body`);
      if (schema) validate(schema, body, what), rejectUnknown([schema], body, what);
    },

    // Any call can be refused for its token or its repository, which few operations list.
    reply(status, value) {
      const general = [401, 403, 404].includes(status) && description.components.responses.not_found;
      const response = found.responses[status] ?? general;
      if (!response) throw new Error(`${what} never answers ${status}`);
      const schema = jsonOf(response);
      if (!schema) return value;
      rejectUnknown([schema], value, `the reply to ${what}`);
      const whole = fill(schema, value);
      validate(schema, whole, `the reply to ${what}`);
      return whole;
    },
  };
}
