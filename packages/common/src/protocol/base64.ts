/** Decodes either base64 alphabet, with or without padding. Unlike `Buffer.from`, it refuses other characters. */
export function fromBase64(text: unknown): Buffer | undefined {
  if (typeof text !== 'string' || !/^[\w+/-]*={0,2}$/.test(text)) return undefined;
  const hasStrayEnd = text.length % 4 === 1 || (text.endsWith('=') && text.length % 4 !== 0);
  return hasStrayEnd ? undefined : Buffer.from(text, 'base64');
}
