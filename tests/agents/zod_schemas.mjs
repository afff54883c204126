// Prints the JSON schemas that zod makes of its types, by their names.
import { z } from "zod";

const colour = z.enum(["red", "green"]);
const point = z.object({ x: z.int() });
const tree = z.object({
  get children() {
    return z.array(tree).max(2);
  },
});
const formats = [
  "email", "url", "uuid", "uuidv4", "guid", "nanoid", "cuid", "cuid2", "ulid", "emoji", "base64", "base64url",
  "ipv4", "ipv6", "cidrv4", "cidrv6", "e164", "jwt", "hostname", "hex",
];
const types = {
  ...Object.fromEntries(formats.map((name) => [name, z[name]()])),
  ...Object.fromEntries(["date", "time", "datetime", "duration"].map((name) => [name, z.iso[name]()])),
  record: z.record(z.string(), z.number()),
  recordOfEnum: z.record(colour, z.boolean()),
  partialRecord: z.partialRecord(colour, z.boolean()),
  recordOfPattern: z.record(z.string().regex(/^[a-c]$/), z.boolean()),
  tuple: z.tuple([z.boolean(), colour]),
  union: z.union([colour, z.int(), z.null()]),
  discriminated: z.discriminatedUnion("kind", [z.object({ kind: z.literal("a") }), z.object({ kind: z.literal(1) })]),
  intersection: z.intersection(z.int().min(2), z.int().max(5)),
  never: z.object({ a: z.never().optional() }),
  affixes: z.string().startsWith("a").endsWith("z").includes("m"),
  password: z.string().regex(/^(?=.*[A-Z])(?=.*\d).{4,8}$/),
  template: z.templateLiteral([z.int(), "px"]),
  multiple: z.number().multipleOf(0.5).gt(0).lte(4),
  reused: z.object({ from: point, to: point.nullable() }),
  described: z.boolean().default(true).readonly().meta({ deprecated: true, title: "A" }),
  tree,
};
const schemas = {};
for (const [name, type] of Object.entries(types)) {
  for (const target of ["draft-2020-12", "draft-7"]) {
    schemas[`${name} ${target}`] = z.toJSONSchema(z.object({ x: type }), { target });
  }
}
console.log(JSON.stringify(schemas));
