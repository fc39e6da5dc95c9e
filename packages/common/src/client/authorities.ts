import { X509Certificate } from 'node:crypto';

/** Splits a PEM file into certificates. Throws if one is damaged, since Node would silently drop it and all after it. */
export function authoritiesIn(pem: string): string[] {
  const blocks = pem.split(/(?=-----BEGIN )/).filter((block) => /^-----BEGIN [\w ]*CERTIFICATE-/.test(block));
  if (blocks.length === 0) throw new Error('it has none');
  return blocks.map((block, index) => {
    try {
      new X509Certificate(block);
      return block;
    } catch {
      throw new Error(`number ${index + 1} of ${blocks.length} is damaged`);
    }
  });
}
