import { X509Certificate } from 'node:crypto';

/** The certificates of a PEM file. It throws unless each is whole: Node would drop a damaged one, and all behind it, in silence. */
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
