import { createRequire } from 'node:module';
import { MetaqError, quote } from '@metaq/common/protocol';
import type { Ajv, ErrorObject, ValidateFunction } from 'ajv';
import type { FastifySchemaCompiler, FastifyServerOptions } from 'fastify';

const PART_NAMES: Record<string, string> = { body: 'body', querystring: 'query', params: 'path' };
const engines = new Map<boolean, Ajv>();

/**
 * Replaces fastify's schema compilers, which compile every schema at the start, and which silently convert or drop the
 * fields of requests and replies that do not fit their schema.
 */
export const SCHEMA_CONTROLLER = {
  compilersFactory: { buildValidator: () => compileLazily, buildSerializer: () => () => JSON.stringify },
} as unknown as FastifyServerOptions['schemaController'];

export const compileLazily: FastifySchemaCompiler<object> = ({ schema, httpPart = 'body' }) => {
  let validate: ValidateFunction | undefined;
  return (given) => {
    // Only a JSON body has typed values. Paths, queries and headers are text, which must be converted.
    validate ??= engine(httpPart !== 'body').compile(schema);
    const value = given ?? {};
    if (validate(value)) return { value };
    return { error: refusal(PART_NAMES[httpPart] ?? httpPart, validate.errors?.[0] as ErrorObject) };
  };
};

function engine(convertsText: boolean): Ajv {
  const { Ajv }: typeof import('ajv') = createRequire(import.meta.url)('ajv');
  const options = { useDefaults: true, allowUnionTypes: true, validateSchema: false, meta: false };
  const ajv = engines.get(convertsText) ?? new Ajv({ ...options, coerceTypes: convertsText && 'array' });
  engines.set(convertsText, ajv);
  return ajv;
}

function refusal(part: string, { keyword, instancePath, params, message }: ErrorObject): MetaqError {
  const place = instancePath === '' ? `The ${part}` : `In the ${part}, ${quote(instancePath.slice(1, 200))}`;
  const fault =
    keyword === 'additionalProperties'
      ? `has the unknown field ${quote(params.additionalProperty.slice(0, 200))}`
      : message;
  return new MetaqError('INVALID_OPTION', `${place} ${fault}. /openapi.json describes the request.`);
}
