export * from './api.ts';
export * from './fields.ts';
export { malformed, Reader } from './reader.ts';
export { byteLengthOf } from './writer.ts';
