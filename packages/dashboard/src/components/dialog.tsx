import type { ComponentChildren, VNode } from 'preact';
import { useLayoutEffect, useRef } from 'preact/hooks';

interface DialogProps {
  title: string;
  onClose(): void;
  children: ComponentChildren;
}

/** Shows a modal dialog for as long as it is rendered. The browser traps the focus, and restores it on closing. */
export function Dialog({ title, onClose, children }: DialogProps): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => {
    const element = dialog.current as HTMLDialogElement;
    const leaving = new AbortController();
    element.addEventListener('close', onClose, { signal: leaving.signal });
    element.showModal();
    return () => {
      leaving.abort();
      element.close();
    };
  }, []);
  return (
    <dialog ref={dialog} aria-label={title} onClickCapture={ignoreSecondClick}>
      <h2>{title}</h2>
      {children}
    </dialog>
  );
}

/** The first click of a double click may change the dialog, and the second would then land on another button. */
function ignoreSecondClick(event: MouseEvent): void {
  if (event.detail < 2 || !(event.target as Element).closest('button, a')) return;
  event.preventDefault();
  event.stopPropagation();
}
