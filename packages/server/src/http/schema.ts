/** This file builds JSON Schemas. The same schema validates a request and describes it in the OpenAPI document. */
export type Schema = Record<string, unknown>;

export const TEXT: Schema = { type: 'string' };
export const FLAG: Schema = { type: 'boolean' };
export const COUNT: Schema = integer(0);

export function integer(minimum: number, maximum = Number.MAX_SAFE_INTEGER): Schema {
  return { type: 'integer', minimum, maximum };
}

export function enumOf(...values: string[]): Schema {
  return { type: 'string', enum: values };
}

export function orNull(schema: Schema): Schema {
  return { ...schema, type: [schema.type, 'null'].flat() };
}

export function listOf(items: Schema, more?: Schema): Schema {
  return { type: 'array', items, ...more };
}

export function recordOf(values: Schema): Schema {
  return { type: 'object', additionalProperties: values };
}

export function doc(description: string, schema: Schema): Schema {
  return { ...schema, description };
}

/** The compiler checks that a schema has the fields of `T`, and no others. */
export type Fields<T> = Record<keyof T, Schema>;

/** Returns the schema of an object whose fields are all required, except those named in `optional`. */
export function objectOf<T>(properties: Fields<T>, ...optional: (keyof NoInfer<T>)[]): Schema {
  const required = Object.keys(properties).filter((name) => !optional.includes(name as keyof T));
  return { type: 'object', properties, required, additionalProperties: false };
}

/** Returns the schema of an object whose fields are all optional, except those named in `required`. */
export function optionsOf<T>(properties: Fields<T>, ...required: (keyof NoInfer<T>)[]): Schema {
  return { type: 'object', properties, required, additionalProperties: false };
}

export const FAILURE: Schema = objectOf({
  error: objectOf(
    {
      code: doc('The code of the MetaqError, such as UNKNOWN_TOPIC.', TEXT),
      message: TEXT,
      retriable: doc('Whether the same request may succeed later.', FLAG),
      outcome: doc('What became of a message whose send failed.', enumOf('not-written', 'unknown')),
      messageId: TEXT,
    },
    'outcome',
    'messageId',
  ),
});
