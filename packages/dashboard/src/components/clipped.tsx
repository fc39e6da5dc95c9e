import type { VNode } from 'preact';

const TAIL_LENGTH = 12;

/** Shows an id, with its middle cut out if it does not fit. Generated ids share their start and differ at their end. */
export function ClippedId({ id }: { id: string }): VNode {
  const characters = [...id];
  return (
    <code class="clipped" title={id}>
      <span>{characters.slice(0, -TAIL_LENGTH).join('')}</span>
      <span>{characters.slice(-TAIL_LENGTH).join('')}</span>
    </code>
  );
}
